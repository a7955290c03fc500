#pragma once

#include "common/protocol/outbox.h"
#include "worker/client/subscription.h"

namespace weir {

// A worker's links to all shards, and what it has last heard from the coordinator. It opens the
// links, opens them again when they close, and fails when a shard stays out of reach for
// cluster.start_timeout. It lasts as long as the worker's process.
class JobConnection {
 public:
  // `hello` has the worker's id, identity and manifest. The references must outlive the connection.
  JobConnection(const Job& job, Hello hello, Replica& replica, Outbox& outbox);

  uint64_t worker_id() const { return hello_.id; }
  // 0 until the coordinator has named the run.
  uint64_t run_id() const { return hello_.run_id; }
  const Manifest& manifest() const { return hello_.manifest.value(); }
  Subscription& subscription(int shard) { return subscriptions_[shard]; }
  const Subscription& subscription(int shard) const { return subscriptions_[shard]; }
  const std::vector<Subscription>& subscriptions() const { return subscriptions_; }
  // For a worker whose first weights are its own and not from the seed.
  void NameFirstWeights();

  // What the coordinator has said. A new coordinator gets it back in this worker's Hello.
  const RecoveryState& job_state() const { return job_state_; }
  // The job's training time, by this worker's clock. It is 0 until the coordinator has told it.
  double TrainSeconds(double now) const;

  // Whether the coordinator has named the run on the present link.
  bool has_run_info() const { return has_run_info_; }
  // Whether the replica follows every shard.
  bool current() const;
  // Whether it also holds only weights of the coordinator's generation, and no link is on trial.
  bool ready() const;
  // Whether the replica holds every shard's weights as they are at the membership's final barrier.
  bool AtFinalBarrier() const;

  void OnRunInfo(const RunInfo& run_info);
  void OnMembership(const Membership& membership) { job_state_.membership = membership; }
  void OnWait(const Wait& wait);
  // Returns whether the update comes from the coordinator of the present generation.
  StatusOr<bool> OnUpdate(int shard, const Update& update, double arrived, double now);
  void OnLost(int shard, const Lost& lost);
  // Returns the worker's outcome, or nothing if the worker should call again.
  std::optional<Status> OnEnd(int shard, const End& end, double now);

  void SendReport(const Report& report);
  // Calls the shards that have no link, and fetches blocks that did not match their checksums.
  void Advance(double now);
  // Call several times a second.
  Status CheckDeadline(double now);

  int64_t checksum_mismatches() const { return checksum_mismatches_; }

 private:
  Hello MakeHello(int shard) const;
  void BackOff(int shard, const std::string& reason, double now);

  const Job& job_;
  Replica& replica_;
  Outbox& outbox_;
  Hello hello_;
  std::vector<Subscription> subscriptions_;  // by shard
  int64_t checksum_mismatches_ = 0;

  RecoveryState job_state_;
  double totals_time_ = 0;  // when job_state_.totals arrived
  bool has_run_info_ = false;

  Wait job_waits_;       // the coordinator's last Wait, while the job stands still
  std::string refusal_;  // the reason of a shard that refuses this worker
  PeerDeadline deadline_;
  double back_off_seconds_ = 0;  // the last pause after a failed trial
  double call_again_at_ = -HUGE_VAL;
};

}  // namespace weir
