// Early stopping. At each evaluation the job pauses as it would to end: the shards stand still, so
// the weights that are scored are the weights that are kept.
#include "common/protocol/ending.h"
#include "server/coordinator/coordinator.h"

namespace weir {

bool Coordinator::MayPause() const {
  return !stop_ && !crew_.Current(fleet_.HighestTerms()).empty() &&
         std::ranges::none_of(fleet_.places(),
                              [](const Fleet::Place& place) { return place.standing.leaving; });
}

// A checkpoint that is due is taken in the pause, since there may be no room between two.
void Coordinator::BeginPause(Dealer& dealer, double now) {
  if (!dealer.settled() || dealer.done_samples() < dealer.limit() || AllDone(dealer) || gatherer_ ||
      !MayPause())
    return;
  const bool saves = unsaved_ && CheckpointDue(dealer, now);
  const Mark mark{.id = terms_.NewId(), .final = true, .unsaved = !saves};
  ending_ = Ending{.mark = mark, .pause = true, .seats = dealer.seats()};
  dealer.RemoveAll();
  if (saves) {
    StartCheckpoint(dealer, mark, now);
  } else {
    ending_->checkpoint = "";
  }
  Progress();
}

// The workers go on together, so that a sync job is the same in every run.
void Coordinator::AdvancePause(Dealer& dealer, const Referee& referee) {
  const Ending& pause = ending_.value();
  if (!pause.checkpoint || pause.new_best) return;
  if (!pause.evaluated && !MayPause()) return ending_.reset();  // it begins again later
  const bool late = waited_ > job_.cluster.step_timeout_seconds;
  if (!late && (!pause.evaluated || !Unfinished().empty())) return;
  if (!pause.evaluated) outbox_.Warn("going on without this validation (cluster.step_timeout)");
  out_of_patience_ = pause.evaluated && referee.OutOfPatience(dealer.plan(), dealer.position());
  if (!out_of_patience_) dealer.PassLimit();
  ending_.reset();
  Progress();
}

void Coordinator::Judge(Ending& ending, const Scores& scores) {
  if (std::exchange(ending.evaluated, true)) return;
  Progress();
  if (referee_ && (ending.pause || ending.complete) && referee_->Improves(scores))
    ending.new_best = Evaluation{dealer_.value().position(), scores};
}

// A failure may be the first sign of a lost shard, after whose return the pause is made again.
void Coordinator::OnBest(Ending& ending, const Status& written, double now) {
  if (IsDivergence(written)) return EndJob(written);
  if (!written.ok()) {
    ending.next_try = now + kRetrySeconds;
    if (waited_ <= job_.cluster.worker_timeout_seconds) return;
    outbox_.Warn("the best weights so far are not kept: " + Reason(written));
  }
  referee_.value().Record(std::exchange(ending.new_best, std::nullopt).value(), written.ok());
  Progress();
}

}  // namespace weir
