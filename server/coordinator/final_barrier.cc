#include "server/coordinator/final_barrier.h"

#include "common/job/divergence.h"

namespace weir {

FinalBarrier FinalBarrier::ForPause(CoordinatorContext& context,
                                    std::vector<Participant> participants, bool saves) {
  FinalBarrier pause(context, {.id = context.ids.NewId(), .final = true, .unsaved = !saves});
  pause.pause_ = true;
  pause.participants_ = std::move(participants);
  if (!saves) pause.checkpoint_ = "";
  return pause;
}

FinalBarrier FinalBarrier::ForEnd(CoordinatorContext& context, bool complete) {
  FinalBarrier end(context, {.id = context.ids.NewId(), .final = true});
  end.complete_ = complete;
  end.evaluated_ = context.control.out_of_patience();  // the pause before has scored these weights
  return end;
}

bool FinalBarrier::NeedsEvaluation() const {
  return !evaluated_ && context_->bootstrap.run_info().manifest.value().evaluates();
}

std::vector<const FinalBarrier::Worker*> FinalBarrier::Unfinished() const {
  std::vector<const Worker*> workers = context_->members.CurrentWorkers();
  // A closed script that is not current is downloading the final weights.
  for (const auto& [peer, worker] : context_->members.workers().all()) {
    if (worker.join_request.closed && std::ranges::count(workers, &worker) == 0)
      workers.push_back(&worker);
  }
  std::erase_if(workers, [&](const Worker* worker) {
    return worker->report.done == barrier_.id ||
           (pause_ && std::ranges::count(participants_, worker->id, &Participant::worker) == 0);
  });
  return workers;
}

uint64_t FinalBarrier::Evaluator() const {
  if (!NeedsEvaluation()) return 0;
  std::vector<const Worker*> able = context_->members.CurrentWorkers();
  // A job pauses many times, so a pause does not wait for a worker that may be stuck.
  std::erase_if(able,
                [&](const Worker* worker) { return pause_ && worker->report.done != barrier_.id; });
  const uint64_t chosen = context_->members.published().evaluator;
  if (std::ranges::count(able, chosen, &Worker::id) > 0) return chosen;
  return able.empty() ? 0 : able[0]->id;
}

// The weights at a stop cannot be the best, so that stopping does not change the job's result.
void FinalBarrier::OnEvaluation(const Scores& scores, int64_t position) {
  if (std::exchange(evaluated_, true)) return;
  context_->stall.NoteActivity();
  if ((pause_ || complete_) && context_->control.IsNewBest(scores))
    new_best_ = Evaluation{position, scores};
}

std::optional<ModelOrder> FinalBarrier::ModelDue(double now) const {
  if (!checkpoint_ || now < next_try_) return std::nullopt;
  if (new_best_) return ModelOrder{.new_best = new_best_};
  if (pause_) return std::nullopt;
  const ClusterSpec& cluster = context_->job.cluster;
  const double waited = context_->stall.seconds();
  if (waited <= cluster.step_timeout_seconds && (Evaluator() != 0 || !Unfinished().empty()))
    return std::nullopt;
  // A worker that has only lost its link gets time to come back and evaluate.
  if (!context_->control.stopping() && NeedsEvaluation() &&
      waited <= cluster.worker_timeout_seconds)
    return std::nullopt;
  return ModelOrder{.from_best = context_->control.kept_best().has_value(),
                    .checkpoint = checkpoint_->value_or("")};
}

std::optional<Status> FinalBarrier::OnModel(const Status& written, double now) {
  if (new_best_) {
    if (IsDivergence(written)) return written;
    OnBestWritten(written, now);
    return std::nullopt;
  }
  switch (context_->control.OnFinalModel(written, complete_)) {
    case JobControl::AfterModel::kEnd:
      return written;
    case JobControl::AfterModel::kEndWithoutModel:
      context_->outbox.Warn(Reason(written) +
                            "; `weir export` can write the model from the checkpoint");
      return OkStatus();
    case JobControl::AfterModel::kRetry:
      next_try_ = now + JobControl::kRetrySeconds;
      break;
    case JobControl::AfterModel::kWriteLastWeights:
      break;
  }
  return std::nullopt;
}

// A failure may be the first sign of a lost shard, so it is retried until the shard would have
// timed out. If the shard is lost, the pause begins again after it has recovered.
void FinalBarrier::OnBestWritten(const Status& written, double now) {
  if (!written.ok()) {
    next_try_ = now + JobControl::kRetrySeconds;
    if (context_->stall.seconds() <= context_->job.cluster.worker_timeout_seconds) return;
  }
  context_->control.RecordBest(std::exchange(new_best_, std::nullopt).value(), written);
  context_->stall.NoteActivity();
}

}  // namespace weir
