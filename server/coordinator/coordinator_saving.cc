// The coordinator's checkpoints, and the end of the job.
#include "common/protocol/ending.h"
#include "server/coordinator/coordinator.h"

namespace weir {

bool Coordinator::AllDone(const Dealer& dealer) const {
  if (lender_) return AllClosed();
  return out_of_patience_ || dealer.done_samples() >= dealer.plan().total_samples();
}

int64_t Coordinator::StepReached(const Dealer& dealer) const {
  return lender_ ? lender_->course().whole_steps() : dealer.plan().StepAt(dealer.promised());
}

bool Coordinator::StepsDue(const Dealer& dealer) const {
  const int64_t every = job_.checkpoint.every_steps;
  return every > 0 && !gatherer_ && StepReached(dealer) / every > checkpoint_step_ / every;
}

bool Coordinator::CheckpointDue(const Dealer& dealer, double now) const {
  return job_.checkpoint.every_steps == 0 ? now >= next_checkpoint_ : StepsDue(dealer);
}

// A mark with a step is a cut through a sync job, and all that has been dealt lies before it.
// Without one, each shard saves what it has, which includes all that is done.
void Coordinator::StartCheckpoint(Dealer& dealer, Mark mark, double now) {
  const Charter& charter = founder_.charter();
  gatherer_.emplace(job_, mark,
                    CheckpointInfo{.run_id = charter.run_id,
                                   .era = charter.era,
                                   .position = lender_         ? lender_->position()
                                               : mark.step > 0 ? dealer.promised()
                                                               : dealer.position(),
                                   .course = lender_ ? lender_->course() : Course(),
                                   .manifest = charter.manifest.value()},
                    founder_.past().shelf, outbox_);
  unsaved_ = false;
  next_checkpoint_ = now + job_.checkpoint.every_seconds;
  checkpoint_step_ = StepReached(dealer);
}

void Coordinator::AdvanceCheckpoint(Dealer& dealer, double now) {
  if (gatherer_ && !gatherer_->gathered() && !fleet_.serving()) {
    gatherer_.reset();
    unsaved_ = true;
    next_checkpoint_ = now;
  }
  if (!gatherer_) {
    // Not at once: they may have gone to another shard 0, which the probe of its address shows.
    const bool deserted = crew_.size() < job_.cluster.min_workers && waited_ >= 1;
    const bool all_dealt = dealer.promised() >= dealer.limit();  // the end, or a pause, is near
    if (!fleet_.serving() || ending_ || stop_ || !unsaved_ ||
        !(deserted || (!all_dealt && CheckpointDue(dealer, now))))
      return;
    const bool cut = job_.consistency.mode == Mode::kSync && !dealer.empty() && !lender_;
    StartCheckpoint(dealer, {terms_.NewId(), cut ? dealer.last_step() : 0}, now);
  }
  CheckpointInfo& info = gatherer_.value().info();
  if (!lender_)
    info.position = std::min(info.position, dealer.promised());  // leases may have come back
  info.totals = ledger_.totals();
  const std::optional<StatusOr<std::string>> result = gatherer_.value().Advance();
  if (!result) return;
  if (result->ok()) {
    saved_position_ = info.position;
    founder_.NoteSaved(info);
    if (!(*result)->empty()) {
      outbox_.Tell("wrote " + **result);
      Event("checkpoint", **result);
    }
  } else {
    ++failed_checkpoints_;
    outbox_.Warn("no checkpoint was written: " + Reason(result->status()));
    Event("checkpoint_failure", Reason(result->status()));
  }
  if (ending_ && gatherer_.value().mark() == ending_->mark) ending_->checkpoint = result;
  gatherer_.reset();
}

// A disk that hangs keeps the next checkpoints from starting, so each wait counts as a failure.
void Coordinator::WatchDisk(double now) {
  const Shelf* shelf = founder_.past().shelf;
  if (shelf == nullptr || shelf->queued() == 0) disk_silence_.Reset();
  if (disk_silence_.Advance(now) <= job_.cluster.step_timeout_seconds) return;
  disk_silence_.Reset();
  ++failed_checkpoints_;
  const std::string cause = fmt::format("the disk of {} has not answered for {}", job_.output,
                                        HumanSeconds(job_.cluster.step_timeout_seconds));
  outbox_.Warn("a checkpoint is overdue: " + cause);
  Event("checkpoint_failure", cause);
}

// A shard that is told to leave stays for one checkpoint, in case all the others are going too.
void Coordinator::AdvanceFarewells(double now) {
  const auto leaving = [](const Fleet::Place& place) { return place.standing.leaving; };
  if (std::ranges::none_of(fleet_.places(), leaving)) return;
  if (dealer_ && fleet_.serving()) {
    if (stop_ || ending_) return;
    if (!gatherer_ && unsaved_ && !std::exchange(saved_for_farewell_, true))
      StartCheckpoint(*dealer_, {terms_.NewId()}, now);
    if (gatherer_) return;
  }
  saved_for_farewell_ = false;
  for (const Fleet::Place& place : fleet_.places()) {
    if (place.peer && leaving(place)) outbox_.Send(*place.peer, Farewell(ToldToLeave()));
  }
}

void Coordinator::Stop(const std::string& reason) {
  if (!stop_) stop_ = reason;
  changed_ = true;
}

void Coordinator::AdvanceEnding(Dealer& dealer, double now) {
  if (!fleet_.serving()) return ending_.reset();
  if (referee_ && !ending_) BeginPause(dealer, now);
  if (referee_ && ending_ && ending_->pause) AdvancePause(dealer, *referee_);
  if (ending_ && ending_->pause) return;
  if (ending_ && ending_->checkpoint && !ending_->checkpoint->ok() && !ending_->complete) {
    stop_failure_ = Failed("the job goes on, because its checkpoint failed: {}",
                           Reason(ending_->checkpoint->status()));
    stop_.reset();
    ending_.reset();
  }
  dealer.set_held(stop_.has_value());
  if (stop_ && waited_ > job_.cluster.step_timeout_seconds) dealer.RemoveAll();
  if (ending_ || !dealer.settled() || !(stop_ || AllDone(dealer))) return;
  if (!stop_ && ledger_.MostlySkipped())
    return EndJob(Diverged("the loss or the gradient of most steps was not finite", job_.scripted));
  if (const Course course = lender_ ? lender_->course() : Course();
      AllDone(dealer) && course.done < course.end) {
    outbox_.Warn(fmt::format(
        "every worker has closed or gone, and {} of the sampler's {} samples may be unused",
        course.end - course.done, course.end));
  }
  dealer.RemoveAll();
  ending_ = Ending{.mark = {.id = terms_.NewId(), .final = true},
                   .complete = AllDone(dealer),
                   .evaluated = out_of_patience_};
  StartCheckpoint(dealer, ending_->mark, now);
  Progress();
}

// The workers that are still saving their state.
std::vector<const Crew::Worker*> Coordinator::Unfinished() const {
  std::vector<const Crew::Worker*> workers = crew_.Current(fleet_.HighestTerms());
  std::erase_if(workers, [&](const Crew::Worker* worker) {
    return !ending_ || worker->report.done == ending_->mark.id ||
           (ending_->pause && std::ranges::count(ending_->seats, worker->id, &Seat::worker) == 0);
  });
  return workers;
}

uint64_t Coordinator::Evaluator() const {
  if (!ending_ || ending_->evaluated || !founder_.charter().manifest.value().evaluates()) return 0;
  std::vector<const Crew::Worker*> current = crew_.Current(fleet_.HighestTerms());
  // Pauses recur, so they do not wait for a worker that may be stuck.
  std::erase_if(current, [&](const Crew::Worker* worker) {
    return ending_->pause && worker->report.done != ending_->mark.id;
  });
  const auto chosen = std::ranges::find(current, roster_.evaluator, &Crew::Worker::id);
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
      !stop_ && !ending_->evaluated && founder_.charter().manifest.value().evaluates();
  if (unscored && waited_ <= job_.cluster.worker_timeout_seconds) return std::nullopt;
  return ModelOrder{.from_best = referee_ && referee_->kept(),
                    .checkpoint = ending_->checkpoint->value_or("")};
}

void Coordinator::OnModel(const Status& written, double now) {
  changed_ = true;
  if (ending_ && ending_->new_best) return OnBest(*ending_, written, now);
  if (const std::optional<Evaluation> best = referee_ ? referee_->kept() : std::nullopt) {
    if (written.ok()) ledger_.Record(best->scores);
    if (absl::IsNotFound(written)) {
      outbox_.Warn(Reason(written) + ", so the model has the last weights and not the best");
      return referee_.value().LoseKept();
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
