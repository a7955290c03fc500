#pragma once

#include "common/protocol/calling.h"
#include "server/shard/publisher.h"
#include "server/shard/recovery.h"
#include "server/shard/staged_weights.h"

namespace weir {

// The state machine of one shard, shard 0 included. It calls the coordinator, gets its weights from
// the seed or through a Recovery, and then serves them through a Publisher. It ends when the job
// ends or a newer process replaces it. All messages go to the outbox.
class ShardNode {
 public:
  // `job`, `device`, `ids` and `outbox` must outlive it.
  ShardNode(const Job& job, int index, CpuDevice& device, IdGenerator& ids, Outbox& outbox);

  void OnCoordinator(const Message& message);
  void OnWorker(PeerId peer, const Hello& hello);
  // Fails if the worker has broken the protocol.
  Status Handle(PeerId peer, const Message& message);
  // See Publisher::HandleSum.
  Status HandleSum(std::span<const Envelope> pushes, const Payload& sum) {
    return publisher_ ? publisher_->HandleSum(pushes, sum) : OkStatus();
  }
  void OnGone(PeerId peer);
  // Takes a message from the shard that keeps the copy of this one's rows.
  void OnCopyHolder(const Message& message) {
    recovery_advanced_ = tables_.copy_link().Handle(message) || recovery_advanced_;
  }
  ShardTables& tables() { return tables_; }
  const ShardTables& tables() const { return tables_; }

  // Call after any of the functions above, and after Tick.
  void Advance(double now);
  void Tick(double now);
  void AfterSending() {
    if (publisher_) publisher_->AfterSending();
  }

  // Makes this process leave the job. It asks the coordinator for a checkpoint first, and has an
  // outcome within cluster.worker_timeout.
  void Leave();

  // Set once the process should end. `job_ended` is false if the job goes on without it.
  const std::optional<Status>& outcome() const { return outcome_; }
  bool job_ended() const { return job_ended_; }

  // Set once the coordinator has named the run.
  const std::optional<RunInfo>& run_info() const { return run_info_; }
  const Publisher* publisher() const { return publisher_ ? &*publisher_ : nullptr; }
  StatusOr<Payload> ReadWeights(size_t block);
  // What the shard is waiting for, in words. Empty once it serves its weights.
  std::string WaitingFor() const;
  // Whether workers are training on this shard, or the job is at a final barrier.
  bool in_use() const {
    return has_run_info_ && (!membership_.participants.empty() || membership_.barrier.final);
  }
  size_t workers() const;
  TrainingMeasures Measures() const;

 private:
  Status Dispatch(const Message& message);
  Status OnRunInfo(const RunInfo& run_info);
  void OnEnd(const End& end);
  void OnMembership(const Membership& membership);
  void Serve(Shard shard, Version version, UpdateLog log);
  void ServeFirstWeights(Shard shard, const Version& from);
  void Subscribe(PeerId peer, Hello& hello);
  Status OnReplacement(const Replacement& order);
  void FinishRecovery(double now);
  void MeasureStep(double now);
  void TellShardState(double now);
  Status OnRowMessage(const Message& message);
  Hello MakeHello(bool owns_rows) const;
  std::string name() const { return fmt::format("shard {}", index_); }

  const Job& job_;
  int index_;
  CpuDevice& device_;
  IdGenerator& ids_;
  Outbox& outbox_;
  std::optional<Status> outcome_;
  bool job_ended_ = false;

  ReconnectTimer reconnect_;
  bool has_run_info_ = false;  // the coordinator has named the run on the present link
  PeerDeadline deadline_;      // limits the wait for it
  std::string waiting_for_;
  std::optional<RunInfo> run_info_;
  Membership membership_;
  std::optional<ShardState> reported_state_;
  float step_seconds_ = 0;
  double next_measurement_ = 0;
  bool recovery_advanced_ = false;  // a block or rows have arrived since the last progress notice
  double next_progress_notice_ = 0;
  std::optional<WaitTimer> leaving_;

  Recovery::Callers callers_;
  ShardStats shard_stats_;
  ShardTables tables_;
  std::vector<TableCounts> reported_counts_;
  double next_counts_ = 0;
  std::optional<Recovery> recovery_;  // never set at the same time as publisher_
  std::optional<Publisher> publisher_;
  std::optional<StagedWeights> staged_;
  uint64_t replaced_ = 0;  // the last Replacement that was committed
};

}  // namespace weir
