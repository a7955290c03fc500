#include "server/control/job_control.h"

#include "common/job/divergence.h"

namespace weir {
namespace {

// After this many skipped steps, only their count grows.
constexpr int64_t kNamedSkips = 20;

}  // namespace

void JobControl::Begin(const RunBootstrap& bootstrap, int64_t step, double now) {
  const RunInfo& run = bootstrap.run_info();
  if (job_.training.early_stopping && !early_stopping_) {
    const std::optional<KeptModel>& best = bootstrap.output_state().best;
    const bool own = best && bootstrap.continues() && best->run_id == run.run_id;
    early_stopping_.emplace(*job_.training.early_stopping,
                            own ? std::optional(best->evaluation) : std::nullopt);
  }
  begun_ = true;
  out_of_patience_ = false;
  stats_ = JobStats(bootstrap.recovery_state().totals);
  if (run.origin == RunInfo::Origin::kCheckpoint)
    saved_position_ = bootstrap.recovery_state().position;
  NoteCheckpointBegun(step, now);
}

void JobControl::RecordPush(const Identity& worker, const Push& push, double now) {
  stats_.Record(push, now);
  if (!push.skipped || stats_.totals().skipped_steps > kNamedSkips) return;
  outbox_.Warn(weir::Describe(worker) + " skipped a step whose loss or gradient is not finite");
  Event("skip", weir::Describe(worker));
}

bool JobControl::CheckpointDue(int64_t step, double now) const {
  return job_.checkpoint.every_steps == 0 ? now >= next_checkpoint_time_
                                          : CheckpointStepReached(step);
}

bool JobControl::CheckpointStepReached(int64_t step) const {
  const int64_t every = job_.checkpoint.every_steps;
  return every > 0 && step / every > last_checkpoint_step_ / every;
}

void JobControl::NoteCheckpointBegun(int64_t step, double now) {
  next_checkpoint_time_ = now + job_.checkpoint.every_seconds;
  last_checkpoint_step_ = step;
}

void JobControl::RecordCheckpoint(int64_t position, const StatusOr<std::string>& path) {
  if (!path.ok())
    return RecordCheckpointFailure("no checkpoint was written", Reason(path.status()));
  saved_position_ = position;
  if (path->empty()) return;
  outbox_.Tell("wrote " + *path);
  Event("checkpoint", *path);
}

void JobControl::RecordCheckpointFailure(const char* headline, const std::string& reason) {
  ++failed_checkpoints_;
  outbox_.Warn(fmt::format("{}: {}", headline, reason));
  Event("checkpoint_failure", reason);
}

bool JobControl::IsNewBest(const Scores& scores) const {
  return early_stopping_ && early_stopping_->Improves(scores);
}

void JobControl::RecordBest(const Evaluation& best, const Status& written) {
  if (!written.ok()) outbox_.Warn("the best weights so far are not kept: " + Reason(written));
  early_stopping_.value().Record(best, written.ok());
}

std::optional<Evaluation> JobControl::kept_best() const {
  return early_stopping_ ? early_stopping_->kept() : std::nullopt;
}

bool JobControl::CheckPatience(const Plan& plan, int64_t position) {
  return out_of_patience_ = early_stopping_ && early_stopping_->OutOfPatience(plan, position);
}

void JobControl::RequestStop(const std::string& reason) {
  if (!stop_reason_) stop_reason_ = reason;
}

Status JobControl::CancelStop(const Status& checkpoint_failure) {
  stop_reason_.reset();
  return Failed("the job goes on, because its checkpoint failed: {}", Reason(checkpoint_failure));
}

Status JobControl::CheckTrained() const {
  if (!stats_.MostlySkipped()) return OkStatus();
  return Diverged("the loss or the gradient of most steps was not finite", job_.scripted);
}

JobControl::AfterModel JobControl::OnFinalModel(const Status& written, bool complete) {
  if (const std::optional<Evaluation> best = kept_best()) {
    if (written.ok()) stats_.Record(best->scores);
    if (absl::IsNotFound(written)) {
      outbox_.Warn(Reason(written) + ", so the model has the last weights and not the best");
      early_stopping_.value().LoseKept();
      return AfterModel::kWriteLastWeights;
    }
  }
  if (written.ok() || IsDivergence(written)) return AfterModel::kEnd;
  if (!complete) return AfterModel::kEndWithoutModel;
  outbox_.Warn(Reason(written) + "; trying again");
  return AfterModel::kRetry;
}

JobStatus JobControl::EmptyStatus() const {
  JobStatus status{.name = job_.name, .state = "waiting"};
  status.mode = NameOf(job_.consistency.mode);
  status.exchange = NameOf(job_.cluster.exchange);
  return status;
}

void JobControl::Describe(const Plan& plan, double now, JobStatus& status) const {
  status.state = "running";
  status.checkpoint_samples = saved_position_;
  status.failed_checkpoints = failed_checkpoints_;
  if (const std::optional<Evaluation> best = kept_best())
    status.best_step = plan.StepAt(best->position);
  stats_.Describe(status, now);
}

JobStatus JobControl::Summary(const Status& outcome, bool complete) const {
  JobStatus summary = describe_();
  if (!outcome.ok()) {
    summary.state = absl::IsCancelled(outcome) ? "stopped" : "failed";
    summary.stop_reason = Reason(outcome);
    summary.stop_cause = CauseOf(outcome);
  } else if (complete) {
    summary.state = "finished";
    summary.stop_cause = out_of_patience_ ? Cause::kEarlyStopping : Cause::kCompleted;
    summary.stop_reason = NameOf(summary.stop_cause);
  } else {
    summary.state = "stopped";
    summary.stop_reason = stop_reason_.value_or("");
    summary.stop_cause = Cause::kStopped;
  }
  summary.waiting_for.clear();
  summary.seconds_left.reset();
  summary.paused_seconds.reset();
  for (WorkerStatus& worker : summary.workers) worker.state.clear();
  return summary;
}

void JobControl::Event(const char* name, const std::string& detail, const WorkerStatus* gone) {
  if (begun_) outbox_.history.push_back({name, HistoryLine(name, describe_(), detail, gone)});
}

void JobControl::RecordProgress() {
  JobStatus status = describe_();
  status.staleness = stats_.TakeStaleness();
  outbox_.history.push_back({"progress", HistoryLine("progress", status)});
}

}  // namespace weir
