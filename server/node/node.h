#pragma once

#include <map>
#include <optional>

#include "server/coordinator/coordinator.h"
#include "server/shard/shard_node.h"

namespace weir {

// Everything that one server decides, with no socket, thread, clock or file: messages and the time
// go in, an outbox comes out. It checks callers, and passes messages to its shard and, on shard 0,
// to the coordinator. Those two talk to each other as they would across the network.
class Node {
 public:
  // `job` and `device` must outlive the node. Only shard 0 has a past.
  Node(const Job& job, int shard, IdGenerator ids, Device& device, OutputState output_state = {});
  Node(const Node&) = delete;

  void Handle(const Envelope& envelope, double now);
  // Call several times a second, and when the shelf has done something.
  void Tick(double now);
  // This process is told to go. The job goes on, or waits.
  void Leave() { shard_.Leave(); }

  Outbox TakeOutbox() { return std::exchange(outbox_, {}); }

  // Set once the process should end; its last messages are then in the outbox.
  const std::optional<Status>& outcome() const { return outcome_; }

  // Null but on shard 0. Tick after changing it.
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
  };

  void Probe(double now);
  void OnProbeAnswer(const Message& message);
  void OnHello(PeerId peer, const Hello& hello);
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
  std::set<uint64_t> refused_;  // callers that try again are logged once
  bool probing_ = false;
  double probed_ = -HUGE_VAL;

  Outbox outbox_;
  Outbox from_shard_;
  Outbox from_coordinator_;
  ShardNode shard_;
  std::optional<Coordinator> coordinator_;
};

}  // namespace weir
