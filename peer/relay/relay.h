#pragma once

#include "common/telemetry/metrics/metrics.h"
#include "peer/relay/shard_route.h"

namespace weir {

// The state machine of a relay, with no socket, thread or clock. To its workers it is every shard.
// It sends each shard one sum of their pushes, and receives each update once for all of them.
// docs/regions.md says when to use one, and docs/protocol.md gives the rules.
//
// This class checks callers, learns the model from the first worker, and decides when the process
// ends. A ShardRoute does the work for each shard.
class Relay {
 public:
  // `device` must outlive the relay.
  Relay(const Job& job, uint64_t id, const Identity& identity, CpuDevice& device);
  Relay(const Relay&) = delete;

  void Handle(const Envelope& envelope, double now);
  // Call several times a second.
  void Tick(double now);
  // Call on SIGTERM. The workers keep calling, and the job goes on without them.
  void Leave();

  Outbox TakeOutbox() { return std::exchange(outbox_, {}); }
  // Set once the process should end; its last messages are then in the outbox.
  const std::optional<Status>& outcome() const { return outcome_; }

  // What it waits for, in words. Empty while it is linked to the shards that its workers call.
  std::string WaitingFor() const;
  std::vector<std::pair<Identity, Report>> workers() const;
  // Its steps are the sums that it has sent to shard 0.
  TrainingMeasures Measures() const;

 private:
  void OnHello(PeerId peer, const Hello& hello);
  Status CheckCaller(const Hello& hello) const;
  void OnShard(int shard, const Envelope& envelope);
  void OnBundle(int shard, const Bundle& bundle, double arrived);
  void OnEnd(int shard, const End& end);
  void UseModel(std::optional<Manifest> manifest, const std::string& reason);
  Status MakeRoutes(const Manifest& manifest);
  void Advance(double now);
  void Finish(const Status& outcome, const End& for_workers);

  Job summing_job_;  // for the PushAggregators
  Job copying_job_;  // for the replica
  Hello hello_;
  CpuDevice& device_;
  Outbox outbox_;
  std::optional<Status> outcome_;

  std::optional<Manifest> manifest_;
  std::optional<Replica> replica_;
  std::vector<std::unique_ptr<ShardRoute>> routes_;  // by shard, once there is a manifest
  std::set<PeerId> closing_;  // shards whose link an earlier route has cut, until it is lost

  bool has_served_ = false;  // a shard has accepted it
  std::string refusal_;      // the last reason that was logged
  PeerDeadline deadline_;
};

}  // namespace weir
