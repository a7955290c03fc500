#pragma once

#include <mutex>

#include "common/rpc/listener.h"
#include "common/telemetry/report/output_folder.h"
#include "peer/steps.h"
#include "server/control/job_control.h"
#include "server/control/shard_stats.h"
#include "server/service/job_monitor.h"
#include "server/service/mirror.h"
#include "server/service/resume.h"

namespace weir {

// Does on rank 0 of a job without servers what shard 0 does in a job with them: it owns the output
// folder, and carries out JobControl's decisions on checkpoints, early stopping and the end.
//
// The training thread calls it between steps and may block in it. A thread of its own answers
// queries and writes the history, however long a step takes. rank_coordinator_saving.cc has the
// functions that write checkpoints and models.
class RankCoordinator final : private Queries {
 public:
  // `job` and `group` must outlive it.
  static StatusOr<std::unique_ptr<RankCoordinator>> Open(const Job& job, ProcessGroup& group,
                                                         const StartOptions& start,
                                                         const Address& metrics);
  ~RankCoordinator() override;

  // Checks that all ranks have the same job, and starts from the newest checkpoint or the seed.
  // Returns the RunInfo, and an Update with the first position.
  StatusOr<MessageBatch> StartGeneration(const std::vector<MessageBatch>& hellos);
  // Reads from that checkpoint. The payload is empty for an array that the checkpoint does not
  // have, or that this job cannot use.
  StatusOr<BlockData> Read(size_t block, ArrayKind array) const;
  // Call once all ranks have their weights.
  void Begin();

  // Takes the ranks' reports from an exchange of messages. After a step, `pushes` are the ranks'
  // pushes as they were applied. Otherwise there are none.
  void Record(const std::vector<MessageBatch>& batches, std::span<const Push> pushes,
              int64_t position);

  // Returns the barrier that follows the step which ends at `position`, if any: one for a
  // checkpoint, or a final one if the job is to stop.
  std::optional<Barrier> BarrierAfter(int64_t position);
  // Takes a checkpoint. Returns once the arrays are copied or, for a final barrier, written.
  Status Save(const Barrier& barrier, Steps& steps);

  // Call in each pause. Keeps the best weights, and returns a final barrier if the job ends here.
  StatusOr<std::optional<Barrier>> DecideAtPause(const std::optional<Scores>& scores, bool leaving,
                                                 Steps& steps);
  // Writes the last checkpoint and the model. Returns false if the job has to go on instead.
  StatusOr<bool> TryFinish(const Barrier& barrier, bool leaving, Steps& steps);

  // Writes the summary and unlocks the folder. Any thread may call it, and only the first call
  // counts.
  void End(const Status& outcome);

 private:
  struct RankState {
    Identity identity;
    Report report;
  };

  RankCoordinator(const Job& job, ProcessGroup& group);
  void Serve();
  Status AwaitDisk(size_t most_queued);
  Status WhileRanksWait(const std::function<Status()>& write, bool has_deadline = false);
  Status FinishMirror();
  Status WriteModel(const std::string& path, const Manifest& manifest, Steps& steps);
  Status WriteFinalModel(bool complete, bool saved, Steps& steps);
  const Manifest& manifest() const { return bootstrap_->run_info().manifest.value(); }

  // The caller of these holds the lock.
  void Observe(double now);
  void CollectCheckpoint();
  void Flush();
  bool Complete() const;
  JobStatus CurrentStatus() const;
  void AnswerStops(const StatusOr<JobStatus>& answer);

  JobStatus GetStatus() override;
  StatusOr<Description> Describe() override;
  StatusOr<Weights> GetBlock(uint64_t run_id, size_t block) override;
  void Stop(const std::string& reason, StopCallback answer) override;

  const Job& job_;
  ProcessGroup& group_;
  IdGenerator ids_;
  SerialExecutor disk_thread_;
  CheckpointStore checkpoints_;
  // These two do not change once the job has begun.
  std::unique_ptr<RunBootstrap> bootstrap_;
  std::unique_ptr<Plan> plan_;

  mutable std::mutex mutex_;              // guards this group of members
  std::unique_ptr<OutputFolder> output_;  // null after End
  std::unique_ptr<Mirror> mirror_;        // null once FinishMirror has begun
  Outbox outbox_;
  JobControl control_;
  int64_t position_ = 0;
  std::vector<RankState> ranks_;
  ShardStats step_stats_;
  std::optional<std::pair<uint64_t, int64_t>> writing_;  // a checkpoint's id and position
  Status last_checkpoint_;
  std::vector<StopCallback> pending_stops_;
  JobMonitor monitor_{job_};
  double last_step_ = 0;
  double next_progress_ = 0;
  double next_log_ = 0;
  bool signalled_ = false;

  std::unique_ptr<MetricsServer> metrics_;
  GrpcTransport transport_;
  std::unique_ptr<Listener> listener_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace weir
