#pragma once

#include <map>
#include <optional>

#include "server/coordinator/coordinator.h"
#include "server/node/relayed_links.h"
#include "server/shard/shard_node.h"

namespace weir {

// The state machine of one server process. Messages and the time go in, and an Outbox comes out. It
// has no socket, thread or clock. On shard 0 it reads and writes checkpoints, through the
// CheckpointStore that it is given, and it blocks while it reads one.
//
// It checks each caller, and passes messages to the ShardNode and, on shard 0, to the Coordinator.
// Those two exchange the same messages as they would over a network. Both see a worker behind a
// relay as a caller like any other.
class Node {
 public:
  // `job` and `device` must outlive the node. Only shard 0 uses `output_state`.
  Node(const Job& job, int shard, IdGenerator ids, CpuDevice& device,
       OutputState output_state = {});
  Node(const Node&) = delete;

  void Handle(const Envelope& envelope, double now);
  // Call several times a second, and whenever the checkpoint store has finished a task.
  void Tick(double now);
  // Does work that no message had to wait for. It is otherwise done when its result is needed.
  void AfterSending() { shard_.AfterSending(); }
  // Call on SIGTERM. This process leaves, and the job waits for its replacement.
  void Leave() { shard_.Leave(); }

  Outbox TakeOutbox();

  // Set once the process should end; its last messages are then in the outbox.
  const std::optional<Status>& outcome() const { return outcome_; }

  // Null except on shard 0. Call Tick after calling a function that changes it.
  Coordinator* coordinator() { return coordinator_ ? &*coordinator_ : nullptr; }
  const ShardNode& shard() const { return shard_; }

  JobStatus status() const;
  TrainingMeasures Measures() const;

  // These fail until the job has started.
  StatusOr<Description> Describe() const;
  StatusOr<Payload> ReadBlock(uint64_t run_id, size_t block);

 private:
  struct Connection {
    uint64_t id;
    bool shard;
    bool owns_rows = false;
  };

  void Probe(double now);
  void OnProbeAnswer(const Message& message);
  void OnCaller(PeerId peer, const Message& message, double now);
  void OnRelay(PeerId relay, const Message& message, double now);
  Status OnSum(std::span<const Envelope> pushes, const Payload& sum, double now);
  void OnHello(PeerId peer, const Hello& hello);
  void OnRowOwner(PeerId peer, const Hello& hello);
  Status CheckCaller(const Hello& hello) const;
  void OnConnection(PeerId peer, const Message& message, double now);
  void Drop(PeerId peer, const End& how);
  void RunUntilIdle(double now);
  bool Route(Outbox& from, double now);
  void Finish(Status outcome, bool job_ended);

  const Job& job_;
  int index_;
  Hello own_hello_;  // the settings and features with which callers must agree
  IdGenerator ids_;
  std::optional<Status> outcome_;
  std::map<PeerId, Connection> connections_;
  RelayedLinks relayed_;
  std::set<uint64_t> refused_;  // the ids of refused callers, so that each is logged once
  bool probing_ = false;
  double probed_ = -HUGE_VAL;

  Outbox outbox_;
  Outbox from_shard_;
  Outbox from_coordinator_;
  ShardNode shard_;
  std::optional<Coordinator> coordinator_;
};

}  // namespace weir
