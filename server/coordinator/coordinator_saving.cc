// The coordinator's checkpoints, and the end of the job.
#include "common/protocol/ending.h"
#include "server/coordinator/coordinator.h"

namespace weir {

bool Coordinator::AllDone(const StepScheduler& scheduler) const {
  if (assigner_) return AllClosed();
  return out_of_patience_ || scheduler.done_samples() >= scheduler.plan().total_samples();
}

int64_t Coordinator::StepReached(const StepScheduler& scheduler) const {
  return assigner_ ? assigner_->progress().whole_steps()
                   : scheduler.plan().StepAt(scheduler.first_unassigned());
}

bool Coordinator::StepsDue(const StepScheduler& scheduler) const {
  const int64_t every = job_.checkpoint.every_steps;
  return every > 0 && !checkpoint_fetch_ &&
         StepReached(scheduler) / every > checkpoint_step_ / every;
}

bool Coordinator::CheckpointDue(const StepScheduler& scheduler, double now) const {
  return job_.checkpoint.every_steps == 0 ? now >= next_checkpoint_ : StepsDue(scheduler);
}

// A mark with a step is a cut through a sync job, and all that has been dealt lies before it.
// Without one, each shard saves what it has, which includes all that is done.
void Coordinator::StartCheckpoint(StepScheduler& scheduler, Barrier barrier, double now) {
  const RunInfo& run_info = bootstrap_.run_info();
  checkpoint_fetch_.emplace(
      job_, barrier,
      CheckpointInfo{.run_id = run_info.run_id,
                     .generation = run_info.generation,
                     .position = assigner_          ? assigner_->position()
                                 : barrier.step > 0 ? scheduler.first_unassigned()
                                                    : scheduler.position(),
                     .progress = assigner_ ? assigner_->progress() : Progress(),
                     .manifest = run_info.manifest.value()},
      bootstrap_.output_state().checkpoints, outbox_);
  unsaved_ = false;
  next_checkpoint_ = now + job_.checkpoint.every_seconds;
  checkpoint_step_ = StepReached(scheduler);
}

void Coordinator::AdvanceCheckpoint(StepScheduler& scheduler, double now) {
  if (checkpoint_fetch_ && !checkpoint_fetch_->gathered() && !shard_registry_.serving()) {
    checkpoint_fetch_.reset();
    unsaved_ = true;
    next_checkpoint_ = now;
  }
  if (!checkpoint_fetch_) {
    // Not at once: they may have gone to another shard 0, which the probe of its address shows.
    const bool deserted = worker_registry_.size() < job_.cluster.min_workers && waited_ >= 1;
    const bool all_assigned =
        scheduler.first_unassigned() >= scheduler.limit();  // the end, or a pause, is near
    if (!shard_registry_.serving() || ending_ || stop_ || !unsaved_ ||
        !(deserted || (!all_assigned && CheckpointDue(scheduler, now))))
      return;
    const bool cut = job_.consistency.mode == Mode::kSync && !scheduler.empty() && !assigner_;
    StartCheckpoint(scheduler, {ids_.NewId(), cut ? scheduler.last_step() : 0}, now);
  }
  CheckpointInfo& info = checkpoint_fetch_.value().info();
  if (!assigner_)
    info.position =
        std::min(info.position, scheduler.first_unassigned());  // leases may have come back
  info.totals = job_stats_.totals();
  const std::optional<StatusOr<std::string>> result = checkpoint_fetch_.value().Advance();
  if (!result) return;
  if (result->ok()) {
    saved_position_ = info.position;
    bootstrap_.NoteSaved(info);
    if (!(*result)->empty()) {
      outbox_.Tell("wrote " + **result);
      Event("checkpoint", **result);
    }
  } else {
    ++failed_checkpoints_;
    outbox_.Warn("no checkpoint was written: " + Reason(result->status()));
    Event("checkpoint_failure", Reason(result->status()));
  }
  if (ending_ && checkpoint_fetch_.value().barrier() == ending_->barrier)
    ending_->checkpoint = result;
  checkpoint_fetch_.reset();
}

// A disk that hangs keeps the next checkpoints from starting, so each wait counts as a failure.
void Coordinator::WatchDisk(double now) {
  const CheckpointStore* checkpoints = bootstrap_.output_state().checkpoints;
  if (checkpoints == nullptr || checkpoints->queued() == 0) disk_silence_.Reset();
  if (disk_silence_.Advance(now) <= job_.cluster.step_timeout_seconds) return;
  disk_silence_.Reset();
  ++failed_checkpoints_;
  const std::string cause = fmt::format("the disk of {} has not answered for {}", job_.output,
                                        HumanSeconds(job_.cluster.step_timeout_seconds));
  outbox_.Warn("a checkpoint is overdue: " + cause);
  Event("checkpoint_failure", cause);
}

// A shard that is told to leave stays for one checkpoint, in case all the others are going too.
void Coordinator::AdvanceLeaves(double now) {
  const auto leaving = [](const ShardRegistry::Place& place) { return place.shard_state.leaving; };
  if (std::ranges::none_of(shard_registry_.places(), leaving)) return;
  if (scheduler_ && shard_registry_.serving()) {
    if (stop_ || ending_) return;
    if (!checkpoint_fetch_ && unsaved_ && !std::exchange(saved_for_leave_, true))
      StartCheckpoint(*scheduler_, {ids_.NewId()}, now);
    if (checkpoint_fetch_) return;
  }
  saved_for_leave_ = false;
  for (const ShardRegistry::Place& place : shard_registry_.places()) {
    if (place.peer && leaving(place)) outbox_.Send(*place.peer, LeaveMessage(ToldToLeave()));
  }
}

void Coordinator::Stop(const std::string& reason) {
  if (!stop_) stop_ = reason;
  changed_ = true;
}

void Coordinator::AdvanceEnding(StepScheduler& scheduler, double now) {
  if (!shard_registry_.serving()) return ending_.reset();
  if (early_stopping_ && !ending_) BeginPause(scheduler, now);
  if (early_stopping_ && ending_ && ending_->pause) AdvancePause(scheduler, *early_stopping_);
  if (ending_ && ending_->pause) return;
  if (ending_ && ending_->checkpoint && !ending_->checkpoint->ok() && !ending_->complete) {
    stop_failure_ = Failed("the job goes on, because its checkpoint failed: {}",
                           Reason(ending_->checkpoint->status()));
    stop_.reset();
    ending_.reset();
  }
  scheduler.set_held(stop_.has_value());
  if (stop_ && waited_ > job_.cluster.step_timeout_seconds) scheduler.RemoveAll();
  if (ending_ || !scheduler.settled() || !(stop_ || AllDone(scheduler))) return;
  if (!stop_ && job_stats_.MostlySkipped())
    return EndJob(Diverged("the loss or the gradient of most steps was not finite", job_.scripted));
  if (const Progress progress = assigner_ ? assigner_->progress() : Progress();
      AllDone(scheduler) && progress.done < progress.end) {
    outbox_.Warn(fmt::format(
        "every worker has closed or gone, and {} of the sampler's {} samples may be unused",
        progress.end - progress.done, progress.end));
  }
  scheduler.RemoveAll();
  ending_ = Ending{.barrier = {.id = ids_.NewId(), .final = true},
                   .complete = AllDone(scheduler),
                   .evaluated = out_of_patience_};
  StartCheckpoint(scheduler, ending_->barrier, now);
  NoteActivity();
}

// The workers that are still saving their state.
std::vector<const WorkerRegistry::Worker*> Coordinator::Unfinished() const {
  std::vector<const WorkerRegistry::Worker*> workers =
      worker_registry_.Current(shard_registry_.HighestTerms());
  std::erase_if(workers, [&](const WorkerRegistry::Worker* worker) {
    return !ending_ || worker->report.done == ending_->barrier.id ||
           (ending_->pause &&
            std::ranges::count(ending_->participants, worker->id, &Participant::worker) == 0);
  });
  return workers;
}

uint64_t Coordinator::Evaluator() const {
  if (!ending_ || ending_->evaluated || !bootstrap_.run_info().manifest.value().evaluates())
    return 0;
  std::vector<const WorkerRegistry::Worker*> current =
      worker_registry_.Current(shard_registry_.HighestTerms());
  // Pauses recur, so they do not wait for a worker that may be stuck.
  std::erase_if(current, [&](const WorkerRegistry::Worker* worker) {
    return ending_->pause && worker->report.done != ending_->barrier.id;
  });
  const auto chosen =
      std::ranges::find(current, membership_.evaluator, &WorkerRegistry::Worker::id);
  return chosen != current.end() ? (*chosen)->id : current.empty() ? 0 : current[0]->id;
}

std::optional<Coordinator::ModelOrder> Coordinator::ModelDue(double now) const {
  if (outcome_ || !ending_ || !ending_->checkpoint || now < ending_->next_try) return std::nullopt;
  if (ending_->new_best) return ModelOrder{.new_best = ending_->new_best};
  if (ending_->pause) return std::nullopt;
  if (waited_ <= job_.cluster.step_timeout_seconds && (Evaluator() != 0 || !Unfinished().empty()))
    return std::nullopt;
  // A worker that has only lost its link gets the time to come back and evaluate.
  const bool unscored =
      !stop_ && !ending_->evaluated && bootstrap_.run_info().manifest.value().evaluates();
  if (unscored && waited_ <= job_.cluster.worker_timeout_seconds) return std::nullopt;
  return ModelOrder{.from_best = early_stopping_ && early_stopping_->kept(),
                    .checkpoint = ending_->checkpoint->value_or("")};
}

void Coordinator::OnModel(const Status& written, double now) {
  changed_ = true;
  if (ending_ && ending_->new_best) return OnBest(*ending_, written, now);
  if (const std::optional<Evaluation> best =
          early_stopping_ ? early_stopping_->kept() : std::nullopt) {
    if (written.ok()) job_stats_.Record(best->scores);
    if (absl::IsNotFound(written)) {
      outbox_.Warn(Reason(written) + ", so the model has the last weights and not the best");
      return early_stopping_.value().LoseKept();
    }
  }
  if (written.ok() || IsDivergence(written)) return EndJob(written);
  const bool complete = ending_.value().complete;
  outbox_.Warn(Reason(written) + (complete
                                      ? "; trying again"
                                      : "; `weir export` can write the model from the checkpoint"));
  if (!complete) return EndJob(OkStatus());
  ending_.value().next_try = now + kRetrySeconds;
}

}  // namespace weir
