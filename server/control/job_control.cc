#include "server/control/job_control.h"

#include "common/base/text.h"
#include "common/job/divergence.h"
#include "common/telemetry/report/output_folder.h"

namespace weir {
namespace {

// After this many skipped steps, only their count grows.
constexpr int64_t kNamedSkips = 20;
constexpr size_t kMostKeptWarnings = 20;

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
  losses_ = LossMonitor(stats_.totals().loss_levels,
                        !job_.scripted && job_.model.loss == Loss::kCrossEntropy);
  diverging_ = false;
  healthy_ = HealthyCheckpoint();
  if (const std::optional<RunBootstrap::Newest>& newest = bootstrap.newest()) {
    healthy_ = HealthyCheckpoint(newest->healthy);
    if (!newest->suspect) healthy_.NoteWritten(newest->name, losses_);
  }
  if (run.origin == RunInfo::Origin::kCheckpoint)
    saved_position_ = bootstrap.recovery_state().position;
  NoteCheckpointBegun(step, now);
}

void JobControl::RecordPush(const Identity& worker, const Push& push, double now) {
  stats_.Record(push, now);
  if (job_.guard && push.trained()) RecordLoss(push);
  if (!push.refusal.empty()) {
    last_refusal_ = fmt::format("the push of {} was refused, because {}", weir::Describe(worker),
                                push.refusal.substr(0, 500));
    if (stats_.totals().refused_pushes > kNamedSkips) return;
    outbox_.Warn(last_refusal_);
    Event("refusal", last_refusal_);
  } else if (push.skipped && stats_.totals().skipped_steps <= kNamedSkips) {
    outbox_.Warn(weir::Describe(worker) + " skipped a step whose loss or gradient is not finite");
    Event("skip", weir::Describe(worker));
  }
}

void JobControl::RecordLoss(const Push& push) {
  if (!job_.scripted) {
    losses_.Record(push.loss, push.samples);
  } else if (push.notes && push.notes->logged.contains("loss")) {
    losses_.Record(push.notes->logged.at("loss"), push.samples);
  }
  stats_.Record(losses_.levels());
  NoteHealth();
}

void JobControl::NoteHealth() {
  healthy_.Advance(losses_);
  const bool diverging = losses_.health() >= LossMonitor::Health::kDiverging;
  if (diverging == std::exchange(diverging_, diverging)) return;
  if (!diverging) return outbox_.Tell("the training loss has come down again");
  divergence_ = fmt::format("training began to diverge by step {}: {}",
                            HumanCount(static_cast<double>(describe_().steps)), DescribeRise());
  outbox_.Warn(divergence_, Cause::kDiverged);
  Event("divergence", divergence_);
}

std::string JobControl::DescribeRise() const {
  const LossLevels levels = losses_.levels().value_or(LossLevels());
  std::string text = fmt::format("the loss rose from {:.3g} to {:.3g}",
                                 std::min(levels.best, levels.first), losses_.latest());
  if (healthy_.name().empty()) return text;
  return fmt::format("{}, and --resume-from {}/{} goes back to before that", text,
                     OutputFolder::CheckpointsPath(job_.output), healthy_.name());
}

Status JobControl::CheckHealth() const {
  if (job_.scripted || losses_.health() != LossMonitor::Health::kRuined) return OkStatus();
  return Diverged(DescribeRise());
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

std::vector<std::string> JobControl::CompleteInfo(CheckpointInfo& info, bool last) {
  info.totals = stats_.totals();
  info.suspect = losses_.health() != LossMonitor::Health::kGood;
  // Without losses no checkpoint is ever known to be good, and a good end needs no way back.
  const bool spares = losses_.levels() && (info.suspect || !last);
  info.healthy = spares ? healthy_.name() : "";
  return spares ? healthy_.needed() : std::vector<std::string>();
}

void JobControl::RecordCheckpoint(int64_t position, const StatusOr<std::string>& path) {
  if (!path.ok())
    return RecordCheckpointFailure("no checkpoint was written", Reason(path.status()));
  saved_position_ = position;
  if (path->empty()) return;
  if (losses_.levels()) healthy_.NoteWritten(FileName(*path), losses_);
  outbox_.Tell("wrote " + *path);
  Event("checkpoint", *path);
}

void JobControl::RecordCheckpointFailure(const char* headline, const std::string& reason) {
  ++failed_checkpoints_;
  outbox_.Warn(fmt::format("{}: {}", headline, reason));
  Event("checkpoint_failure", checkpoint_failure_ = reason);
}

void JobControl::RecordMirror(const Status& copied) {
  if (std::exchange(mirror_, copied).ok() == copied.ok()) return;
  if (copied.ok()) return outbox_.Tell("checkpoint.mirror is up to date again");
  outbox_.Warn(fmt::format("checkpoint.mirror is out of date: {}", Reason(copied)));
  Event("mirror_failure", Reason(copied));
}

void JobControl::Warn(const std::string& text, Cause cause) {
  outbox_.Warn(text, cause);
  if (kept_warnings_.size() < kMostKeptWarnings && std::ranges::count(kept_warnings_, text) == 0)
    kept_warnings_.push_back(text);
}

std::vector<std::string> JobControl::Warnings() const {
  std::vector<std::string> warnings;
  if (!divergence_.empty())
    warnings.push_back(divergence_ + (diverging_ ? "" : "; the loss has since come down"));
  if (const int64_t refused = stats_.totals().refused_pushes; refused > 0) {
    const std::string count = fmt::format("{} push{} refused as far too large", refused,
                                          refused == 1 ? " was" : "es were");
    warnings.push_back(last_refusal_.empty() ? count
                       : refused == 1        ? last_refusal_
                                             : count + "; most recently, " + last_refusal_);
  }
  if (failed_checkpoints_ > 0) {
    warnings.push_back(fmt::format("{} checkpoint{} could not be written{}: {}",
                                   failed_checkpoints_, failed_checkpoints_ == 1 ? "" : "s",
                                   saved_position_ ? "" : ", and none has been",
                                   checkpoint_failure_));
  }
  if (!mirror_.ok()) warnings.push_back("checkpoint.mirror is out of date: " + Reason(mirror_));
  warnings.insert(warnings.end(), kept_warnings_.begin(), kept_warnings_.end());
  return warnings;
}

bool JobControl::IsNewBest(const Scores& scores) const {
  return early_stopping_ && early_stopping_->Improves(scores);
}

void JobControl::RecordBest(const Evaluation& best, const Status& written) {
  if (!written.ok()) Warn("the best weights so far are not kept: " + Reason(written));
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

Status JobControl::CheckTrained() {
  losses_.JudgeRest();
  NoteHealth();
  WEIR_TRY(CheckHealth());
  if (!stats_.MostlySkipped()) return OkStatus();
  return Diverged("the loss or the gradient of most steps was not finite", job_.scripted);
}

JobControl::AfterModel JobControl::OnFinalModel(const Status& written, bool complete) {
  if (const std::optional<Evaluation> best = kept_best()) {
    if (written.ok()) stats_.Record(best->scores);
    if (absl::IsNotFound(written)) {
      Warn(Reason(written) + ", so the model has the last weights and not the best");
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
  status.mirror_failing = !mirror_.ok();
  status.diverging = diverging_;
  status.warnings = Warnings();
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
