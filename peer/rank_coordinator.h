#pragma once

#include <mutex>

#include "common/rpc/listener.h"
#include "common/telemetry/report/output_folder.h"
#include "peer/steps.h"
#include "server/control/early_stopping.h"
#include "server/control/job_stats.h"
#include "server/control/shard_stats.h"
#include "server/service/job_watch.h"
#include "server/service/resume.h"

namespace weir {

// Rank 0's second job, in place of shard 0's: it keeps `output`, and decides on checkpoints and the
// end. A thread of its own answers queries and writes the history, however long a step takes.
// secretary_saving.cc has the checkpoints and models.
class RankCoordinator final : private Queries {
 public:
  // `job` and `group` must outlive it.
  static StatusOr<std::unique_ptr<RankCoordinator>> Open(const Job& job, ProcessGroup& group,
                                                         bool restart, const Address& metrics);
  ~RankCoordinator() override;

  // Checks that the ranks have one job. Returns its RunInfo, and an Update with its position.
  StatusOr<MessageBatch> StartGeneration(const std::vector<MessageBatch>& hellos);
  // Of the checkpoint. Empty for an array that it does not have, or that this job cannot use.
  StatusOr<BlockData> Read(size_t block, ArrayKind array) const;
  void Begin();

  // After any meeting, for the reports in it. After a step's, with the pushes as they were applied.
  void Record(const std::vector<MessageBatch>& batches, std::span<const Push> pushes,
              int64_t position);

  // For the step that ends at `position`: a checkpoint's mark, or a final one if the job is to
  // stop.
  std::optional<Barrier> Order(int64_t position);
  // Returns once the arrays are copied or, for a final mark, written.
  Status Save(const Barrier& barrier, Steps& steps);

  // In a pause. Returns the final mark if the job ends here.
  StatusOr<std::optional<Barrier>> Judge(const std::optional<Scores>& scores, bool leaving,
                                         Steps& steps);
  // Writes the last checkpoint and the model. Returns false if the job has to go on instead.
  StatusOr<bool> Conclude(const Barrier& barrier, bool leaving, Steps& steps);

  // Writes the summary and frees the folder. For any thread; only the first call counts.
  void End(const Status& outcome);

 private:
  RankCoordinator(const Job& job, ProcessGroup& group);
  void Serve();
  Status AwaitDisk(size_t most_queued);
  Status Patiently(const std::function<Status()>& write);
  Status WriteModel(const std::string& path, const Manifest& manifest, Steps& steps);
  const Manifest& manifest() const { return bootstrap_->run_info().manifest.value(); }

  // These need the lock.
  void Observe(double now);
  void CollectCheckpoint();
  bool Complete() const;
  JobStatus Describe(const std::optional<Status>& outcome) const;
  void Event(const char* event, const std::string& detail = "");
  void AnswerStoppers(const StatusOr<JobStatus>& answer);

  JobStatus GetStatus() override;
  StatusOr<Description> Describe() override;
  StatusOr<Weights> GetBlock(uint64_t run_id, size_t block) override;
  void Stop(const std::string& reason, Stopper answer) override;

  const Job& job_;
  ProcessGroup& group_;
  IdGenerator ids_;
  Outbox outbox_;
  SerialExecutor disk_thread_;
  CheckpointStore checkpoints_;
  std::unique_ptr<RunBootstrap> bootstrap_;
  std::unique_ptr<Plan> plan_;
  double next_checkpoint_ = 0;
  int64_t checkpoint_step_ = 0;

  mutable std::mutex mutex_;  // for all below, and the two pointers above once the job has begun
  std::unique_ptr<OutputFolder> output_;  // until the end
  bool begun_ = false;
  int64_t position_ = 0;
  std::vector<WorkerRegistry::Worker> ranks_;
  JobStats job_stats_;
  ShardStats shard_stats_;
  std::optional<EarlyStopping> early_stopping_;
  bool out_of_patience_ = false;
  std::optional<std::pair<uint64_t, int64_t>> writing_;  // a checkpoint's id and position
  Status last_checkpoint_;
  std::optional<int64_t> saved_position_;
  int64_t failed_checkpoints_ = 0;
  std::optional<std::string> stop_;
  std::vector<Stopper> stoppers_;
  JobWatch watch_{job_};
  double last_step_ = 0;
  double next_line_ = 0;
  double next_log_ = 0;
  bool signalled_ = false;

  std::unique_ptr<MetricsServer> metrics_;
  GrpcTransport transport_;
  std::unique_ptr<Listener> listener_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace weir
