#pragma once

#include "common/protocol/calling.h"
#include "server/shard/publisher.h"
#include "server/shard/recovery.h"

namespace weir {

// A shard's life: it calls the coordinator, comes by its weights, and publishes them until the job
// ends or a newer process takes its place. Shard 0's is no different.
class ShardNode {
 public:
  // `job`, `device`, `ids` and `outbox` must outlive it.
  ShardNode(const Job& job, int index, Device& device, IdGenerator& ids, Outbox& outbox);

  void OnCoordinator(const Message& message);
  void OnWorker(PeerId peer, const Hello& hello);
  // The failure says which rule the worker broke.
  Status Handle(PeerId peer, const Message& message);
  void OnGone(PeerId peer);

  // After any of those.
  void Advance(double now);
  void Tick(double now);

  // Asks the coordinator for a checkpoint first, and ends within cluster.worker_timeout.
  void Leave();

  // Set once the process should end. `job_ended` is whether the job has, too.
  const std::optional<Status>& outcome() const { return outcome_; }
  bool job_ended() const { return job_ended_; }

  // Set once the coordinator has named the run.
  const std::optional<RunInfo>& run_info() const { return run_info_; }
  const Publisher* publisher() const { return publisher_ ? &*publisher_ : nullptr; }
  StatusOr<Payload> ReadWeights(size_t block);
  // Empty while it serves.
  std::string WaitingFor() const;
  // Whether it knows that somebody trains.
  bool in_use() const {
    return has_run_info_ && (!membership_.participants.empty() || membership_.barrier.final);
  }
  size_t workers() const { return callers_.size(); }
  TrainingMeasures Measures() const;

 private:
  Status Dispatch(const Message& message);
  Status OnRunInfo(const RunInfo& run_info);
  void OnEnd(const End& end);
  void Follow(const Membership& membership);
  void Serve(Shard shard, Version version, UpdateLog log);
  void ServeFirstWeights(Shard shard, const Version& from);
  void Subscribe(PeerId peer, Hello& hello);
  void FinishRecovery(double now);
  void TellShardState();
  std::string name() const { return fmt::format("shard {}", index_); }

  const Job& job_;
  int index_;
  Device& device_;
  IdGenerator& ids_;
  Outbox& outbox_;
  std::optional<Status> outcome_;
  bool job_ended_ = false;

  ReconnectTimer reconnect_;
  bool has_run_info_ = false;  // on the present link
  PeerDeadline deadline_;      // for that
  std::string waiting_for_;
  std::optional<RunInfo> run_info_;
  Membership membership_;
  std::optional<ShardState> reported_state_;
  bool recovery_advanced_ =
      false;  // the recovery, since the coordinator and the workers last heard
  double next_progress_notice_ = 0;
  std::optional<WaitTimer> leaving_;

  Recovery::Callers callers_;
  ShardStats shard_stats_;
  std::optional<Recovery> recovery_;  // at most one of these two
  std::optional<Publisher> publisher_;
};

}  // namespace weir
