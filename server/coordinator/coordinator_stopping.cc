// Early stopping. At each evaluation the job pauses as it would to end: the shards stand still, so
// the weights that are scored are the weights that are kept.
#include "common/protocol/ending.h"
#include "server/coordinator/coordinator.h"

namespace weir {

bool Coordinator::MayPause() const {
  return !stop_ && !worker_registry_.Current(shard_registry_.HighestTerms()).empty() &&
         std::ranges::none_of(shard_registry_.places(), [](const ShardRegistry::Place& place) {
           return place.shard_state.leaving;
         });
}

// A checkpoint that is due is taken in the pause, since there may be no room between two.
void Coordinator::BeginPause(StepScheduler& scheduler, double now) {
  if (!scheduler.settled() || scheduler.done_samples() < scheduler.limit() || AllDone(scheduler) ||
      checkpoint_fetch_ || !MayPause())
    return;
  const bool saves = unsaved_ && CheckpointDue(scheduler, now);
  const Barrier barrier{.id = ids_.NewId(), .final = true, .unsaved = !saves};
  ending_ = Ending{.barrier = barrier, .pause = true, .participants = scheduler.participants()};
  scheduler.RemoveAll();
  if (saves) {
    StartCheckpoint(scheduler, barrier, now);
  } else {
    ending_->checkpoint = "";
  }
  NoteActivity();
}

// The workers go on together, so that a sync job is the same in every run.
void Coordinator::AdvancePause(StepScheduler& scheduler, const EarlyStopping& early_stopping) {
  const Ending& pause = ending_.value();
  if (!pause.checkpoint || pause.new_best) return;
  if (!pause.evaluated && !MayPause()) return ending_.reset();  // it begins again later
  const bool late = waited_ > job_.cluster.step_timeout_seconds;
  if (!late && (!pause.evaluated || !Unfinished().empty())) return;
  if (!pause.evaluated) outbox_.Warn("going on without this validation (cluster.step_timeout)");
  out_of_patience_ =
      pause.evaluated && early_stopping.OutOfPatience(scheduler.plan(), scheduler.position());
  if (!out_of_patience_) scheduler.PassLimit();
  ending_.reset();
  NoteActivity();
}

void Coordinator::Judge(Ending& ending, const Scores& scores) {
  if (std::exchange(ending.evaluated, true)) return;
  NoteActivity();
  if (early_stopping_ && (ending.pause || ending.complete) && early_stopping_->Improves(scores))
    ending.new_best = Evaluation{scheduler_.value().position(), scores};
}

// A failure may be the first sign of a lost shard, after whose return the pause is made again.
void Coordinator::OnBest(Ending& ending, const Status& written, double now) {
  if (IsDivergence(written)) return EndJob(written);
  if (!written.ok()) {
    ending.next_try = now + kRetrySeconds;
    if (waited_ <= job_.cluster.worker_timeout_seconds) return;
    outbox_.Warn("the best weights so far are not kept: " + Reason(written));
  }
  early_stopping_.value().Record(std::exchange(ending.new_best, std::nullopt).value(),
                                 written.ok());
  NoteActivity();
}

}  // namespace weir
