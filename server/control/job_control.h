#pragma once

#include <functional>

#include "server/control/early_stopping.h"
#include "server/control/healthy_checkpoint.h"
#include "server/control/job_stats.h"
#include "server/control/run_bootstrap.h"

namespace weir {

// The decisions that are the same with servers and without them: when to take a checkpoint, which
// weights are the best, when the job ends, and what the history and the summary say. Shard 0's
// Coordinator and rank 0's RankCoordinator each own one and carry its decisions out.
//
// It does no I/O. Log lines and history events go to the outbox.
class JobControl {
 public:
  // How long to wait before writing a model again.
  static constexpr double kRetrySeconds = 5;

  // `describe` returns the job's present status, for events. `job` and `outbox` must outlive this.
  JobControl(const Job& job, Outbox& outbox, std::function<JobStatus()> describe)
      : job_(job), outbox_(outbox), describe_(std::move(describe)) {}

  // Starts counting for the bootstrap's generation, in which training begins at `step`.
  void Begin(const RunBootstrap& bootstrap, int64_t step, double now);
  // Whether Begin has been called. No event is recorded before that.
  bool begun() const { return begun_; }

  JobStats& stats() { return stats_; }
  const JobStats& stats() const { return stats_; }
  // Counts a step. The first few that were skipped or refused also get a warning and an event.
  void RecordPush(const Identity& worker, const Push& push, double now);

  // Checkpoints. With `checkpoint.every` in steps only the step counts, and otherwise the time.
  bool CheckpointDue(int64_t step, double now) const;
  bool CheckpointStepReached(int64_t step) const;
  void NoteCheckpointBegun(int64_t step, double now);
  // The checkpoint that was begun will never be complete, so the next one is due now.
  void NoteCheckpointAbandoned(double now) { next_checkpoint_time_ = now; }
  // Call just before a checkpoint is committed. Fills in the totals and the model's health, and
  // returns the files that rotation must spare. `last` is whether the job ends with it.
  std::vector<std::string> CompleteInfo(CheckpointInfo& info, bool last);
  // `path` is empty if the job keeps no checkpoints, or says why the checkpoint failed.
  void RecordCheckpoint(int64_t position, const StatusOr<std::string>& path);
  void RecordCheckpointFailure(const char* headline, const std::string& reason);
  // Takes the result of the latest attempt to bring checkpoint.mirror up to date.
  void RecordMirror(const Status& copied);

  // Logs a warning that the summary keeps too.
  void Warn(const std::string& text, Cause cause = Cause::kOther);

  // Early stopping. Without it, no scores are the best and patience never runs out.
  bool IsNewBest(const Scores& scores) const;
  // `written` is the result of writing the weights that had those scores.
  void RecordBest(const Evaluation& best, const Status& written);
  // The evaluation of the best weights on disk, if there are any.
  std::optional<Evaluation> kept_best() const;
  // Call after each evaluation. Sets and returns out_of_patience().
  bool CheckPatience(const Plan& plan, int64_t position);
  bool out_of_patience() const { return out_of_patience_; }

  // A stop ends the job at a checkpoint before it is complete. The first reason is kept.
  void RequestStop(const std::string& reason);
  bool stopping() const { return stop_reason_.has_value(); }
  // Lets training go on because the stop's checkpoint failed. Returns the answer to the request.
  Status CancelStop(const Status& checkpoint_failure);

  // Fails if the loss of a built-in model has blown up. Weir cannot know what a script's loss
  // means, so a script only gets a warning.
  Status CheckHealth() const;
  // Call before a job ends as complete. Also fails if most of its steps were skipped.
  Status CheckTrained();

  // Decides what follows an attempt to write the final model.
  enum class AfterModel : uint8_t {
    kEnd,               // end the job with the attempt's result
    kWriteLastWeights,  // the file with the best weights has gone
    kRetry,             // try again after kRetrySeconds
    kEndWithoutModel,   // the job was only stopped, and the checkpoint has its weights
  };
  AfterModel OnFinalModel(const Status& written, bool complete);

  // The status of a job that has no workers and has not begun.
  JobStatus EmptyStatus() const;
  // Fills in checkpoints, scores, speed and traffic. `status` must already have the progress,
  // `parameters` and `workers`.
  void Describe(const Plan& plan, double now, JobStatus& status) const;
  // The present status, as the summary of a job that ends with this outcome.
  JobStatus Summary(const Status& outcome, bool complete) const;

  void Event(const char* name, const std::string& detail = "", const WorkerStatus* gone = nullptr);
  // Records a `progress` event. Call about once a second.
  void RecordProgress();

 private:
  void RecordLoss(const Push& push);
  void NoteHealth();
  std::string DescribeRise() const;
  std::vector<std::string> Warnings() const;

  const Job& job_;
  Outbox& outbox_;
  std::function<JobStatus()> describe_;
  bool begun_ = false;
  JobStats stats_;

  double next_checkpoint_time_ = 0;
  int64_t last_checkpoint_step_ = 0;
  std::optional<int64_t> saved_position_;
  int64_t failed_checkpoints_ = 0;
  std::string checkpoint_failure_;  // the reason of the last one
  Status mirror_;

  LossMonitor losses_;
  HealthyCheckpoint healthy_;
  bool diverging_ = false;
  std::string divergence_;    // what was said when the loss last began to diverge
  std::string last_refusal_;  // with the worker's name
  std::vector<std::string> kept_warnings_;

  std::optional<EarlyStopping> early_stopping_;
  bool out_of_patience_ = false;
  std::optional<std::string> stop_reason_;
};

}  // namespace weir
