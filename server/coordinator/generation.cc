#include "server/coordinator/generation.h"

namespace weir {

JobPhase Generation::phase() const {
  if (!final_barrier_) return JobPhase::kTraining;
  return final_barrier_->is_pause() ? JobPhase::kPaused : JobPhase::kEnding;
}

bool Generation::DueAfterPushes() const {
  return scheduler().settled() ||
         (!checkpointer_.active() && context_.control.CheckpointStepReached(samples_->step()));
}

Status Generation::Advance(double now) {
  WEIR_TRY(context_.control.CheckHealth());
  AdvanceCheckpoint(now);
  WEIR_TRY(AdvancePhase(now));
  if (phase() == JobPhase::kTraining && context_.members.shards().serving() &&
      !context_.control.stopping())
    context_.members.AdmitWaiting(scheduler(), context_.stall.seconds());
  samples_->Advance();
  return OkStatus();
}

void Generation::AdvanceCheckpoint(double now) {
  checkpointer_.CancelIfShardLost(now);
  if (PeriodicCheckpointDue(now)) {
    checkpointer_.Start({context_.ids.NewId(), samples_->BarrierStep()}, *samples_, now);
    checkpoint_begun_ = true;
  }
  std::optional<Checkpointer::Result> result =
      checkpointer_.Advance(*samples_, phase() == JobPhase::kEnding);
  if (result && final_barrier_ && result->barrier == final_barrier_->barrier())
    final_barrier_->OnCheckpoint(std::move(result->path));
}

bool Generation::PeriodicCheckpointDue(double now) const {
  if (checkpointer_.active() || !checkpointer_.unsaved() || phase() != JobPhase::kTraining ||
      !context_.members.shards().serving() || context_.control.stopping())
    return false;
  // A job that has lost its workers saves what it has. It waits a second first: the workers may
  // have gone to a newer shard 0, and Node's probe of its own address needs that long to find out.
  if (context_.members.workers().size() < context_.job.cluster.min_workers &&
      context_.stall.seconds() >= 1)
    return true;
  if (checkpointer_.snapshot_wanted() || LacksFirstCheckpoint()) return true;
  // Once all samples are assigned, the end or a pause is near, and that takes the checkpoint.
  return scheduler().first_unassigned() < scheduler().limit() &&
         context_.control.CheckpointDue(samples_->step(), now);
}

Status Generation::AdvancePhase(double now) {
  if (!context_.members.shards().serving()) {
    final_barrier_.reset();  // it begins again once the shard has recovered
    final_weights_.Restart();
    return OkStatus();
  }
  if (phase() == JobPhase::kTraining) PauseIfDue(now);
  if (phase() == JobPhase::kPaused) ResumeIfValidated(final_barrier_.value());
  if (phase() == JobPhase::kPaused) return OkStatus();
  if (phase() == JobPhase::kEnding) ResumeIfStopFailed(final_barrier_.value());
  if (phase() == JobPhase::kEnding) RetryIfRowsUnsaved(final_barrier_.value());

  // A stop lets the steps in flight finish, for at most cluster.step_timeout.
  const bool stopping = context_.control.stopping();
  scheduler().set_held(stopping);
  if (stopping && context_.stall.seconds() > context_.job.cluster.step_timeout_seconds)
    scheduler().RemoveAll();
  return phase() == JobPhase::kTraining ? EndIfDue(now) : OkStatus();
}

bool Generation::MayPause() const {
  return !context_.control.stopping() && !context_.members.CurrentWorkers().empty() &&
         !context_.members.shards().any_leaving();
}

// With early stopping, the job pauses at each evaluation, so that the weights that are scored are
// the weights that are kept. A checkpoint that is due is taken in the pause, because there may be
// no time for it between two pauses.
void Generation::PauseIfDue(double now) {
  if (!context_.job.training.early_stopping || !scheduler().settled() ||
      scheduler().done_samples() < scheduler().limit() || samples_->complete() ||
      checkpointer_.active() || !MayPause())
    return;
  const bool saves =
      checkpointer_.unsaved() && context_.control.CheckpointDue(samples_->step(), now);
  const FinalBarrier& pause =
      final_barrier_.emplace(FinalBarrier::ForPause(context_, scheduler().participants(), saves));
  scheduler().RemoveAll();
  if (saves) checkpointer_.Start(pause.barrier(), *samples_, now);
  context_.stall.NoteActivity();
}

// The pause waits for all its workers, so that they go on together and a sync job gives the same
// result in every run.
void Generation::ResumeIfValidated(const FinalBarrier& pause) {
  if (!pause.checkpoint() || pause.best_pending()) return;
  if (!pause.evaluated() && !MayPause()) return final_barrier_.reset();  // it begins again later
  const bool late = context_.stall.seconds() > context_.job.cluster.step_timeout_seconds;
  if (!late && (!pause.evaluated() || !pause.Unfinished().empty())) return;
  if (!pause.evaluated())
    context_.outbox.Warn("going on without this validation (cluster.step_timeout)");
  if (!pause.evaluated() ||
      !context_.control.CheckPatience(scheduler().plan(), scheduler().position()))
    scheduler().PassLimit();
  final_barrier_.reset();
  context_.stall.NoteActivity();
}

void Generation::ResumeIfStopFailed(const FinalBarrier& end) {
  const std::optional<StatusOr<std::string>>& checkpoint = end.checkpoint();
  if (end.complete() || !checkpoint || checkpoint->ok()) return;
  context_.stop_failure = context_.control.CancelStop(checkpoint->status());
  final_barrier_.reset();
}

// The model's tables are written from the last checkpoint, so the job cannot finish without one.
// After the last attempt, the job's deadline ends it.
void Generation::RetryIfRowsUnsaved(const FinalBarrier& end) {
  constexpr double kPauseSeconds = 5;
  const std::optional<StatusOr<std::string>>& checkpoint = end.checkpoint();
  if (!context_.bootstrap.has_tables() || !checkpoint || checkpoint->ok() ||
      context_.stall.seconds() < kPauseSeconds ||
      final_retries_ >= context_.job.cluster.start_timeout_seconds / kPauseSeconds)
    return;
  ++final_retries_;
  final_barrier_.reset();
}

Status Generation::EndIfDue(double now) {
  const bool complete = samples_->complete();
  if (!complete) final_weights_.Restart();
  if (!scheduler().settled()) return OkStatus();
  if (!context_.control.stopping()) {
    if (!complete) return OkStatus();
    WEIR_TRY(context_.control.CheckTrained());
  }
  if (complete) {
    WEIR_ASSIGN(const bool in_place, final_weights_.Advance(samples_->step()));
    if (!in_place) return OkStatus();
    WarnOfUntrainedSamples();
  }
  scheduler().RemoveAll();
  const FinalBarrier& end = final_barrier_.emplace(FinalBarrier::ForEnd(context_, complete));
  checkpointer_.Start(end.barrier(), *samples_, now);
  context_.stall.NoteActivity();
  return OkStatus();
}

void Generation::WarnOfUntrainedSamples() {
  const Progress progress = samples_->progress().value_or(Progress());
  if (context_.job.scripted && context_.bootstrap.output_state().finished &&
      !context_.control.stats().stepped()) {
    context_.control.Warn(
        fmt::format("nothing was trained, because {} holds a finished job; raise the script's "
                    "epochs to go on, or pass --restart to replace it",
                    context_.job.output));
  } else if (progress.done < progress.end && !context_.scripts.finish()) {
    context_.control.Warn(
        fmt::format(
            "every worker has closed or gone, and {} of the sampler's {} samples may be unused",
            progress.end - progress.done, progress.end),
        Cause::kSamplesUnused);
  }
}

void Generation::Tick(double now) {
  for (const WorkerRegistry::Worker* worker :
       context_.members.workers().RemoveSlow(scheduler(), now)) {
    const std::string text = fmt::format(
        "going on without {}, which has held the job up for {} (cluster.step_timeout)",
        Describe(worker->identity), HumanSeconds(context_.job.cluster.step_timeout_seconds));
    context_.outbox.Warn(text, Cause::kSlowWorker);
    context_.control.Event("idle", text);
  }
  samples_->Tick(now);
}

}  // namespace weir
