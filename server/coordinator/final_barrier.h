#pragma once

#include "server/coordinator/context.h"

namespace weir {

// Asks the coordinator's owner to write the weights to a model file.
struct ModelOrder {
  // If this is set, the weights are the best so far and not the final model.
  std::optional<Evaluation> new_best;
  bool from_best = false;  // the final model is a copy of the best weights on disk
  std::string checkpoint;  // the path of a checkpoint that has the weights, if any does
};

// The work that is done while nobody trains and the weights do not change: at the job's end, and in
// each pause for early stopping. Workers save their state, one of them evaluates, a checkpoint is
// written, and then a model file.
class FinalBarrier {
 public:
  using Worker = WorkerRegistry::Worker;

  // For a pause, after which these participants go on. `context` must outlive the result.
  static FinalBarrier ForPause(CoordinatorContext& context, std::vector<Participant> participants,
                               bool saves);
  // For the end. `complete` is false if the job is only being stopped.
  static FinalBarrier ForEnd(CoordinatorContext& context, bool complete);

  const Barrier& barrier() const { return barrier_; }
  bool is_pause() const { return pause_; }
  bool complete() const { return complete_; }
  bool evaluated() const { return evaluated_; }
  // The checkpoint's path or failure, once it is known.
  const std::optional<StatusOr<std::string>>& checkpoint() const { return checkpoint_; }
  // Whether new best weights still have to be written.
  bool best_pending() const { return new_best_.has_value(); }

  // The workers that have not yet saved their state.
  std::vector<const Worker*> Unfinished() const;
  // The id of the worker that should evaluate, or 0.
  uint64_t Evaluator() const;

  void OnCheckpoint(StatusOr<std::string> path) { checkpoint_ = std::move(path); }
  // Takes the scores of the weights after `position` samples.
  void OnEvaluation(const Scores& scores, int64_t position);

  std::optional<ModelOrder> ModelDue(double now) const;
  // Takes the result of that order. Returns the job's outcome if the job ends with it.
  std::optional<Status> OnModel(const Status& written, double now);

 private:
  FinalBarrier(CoordinatorContext& context, const Barrier& barrier)
      : context_(&context), barrier_(barrier) {}
  bool NeedsEvaluation() const;
  void OnBestWritten(const Status& written, double now);

  CoordinatorContext* context_;
  Barrier barrier_;
  bool pause_ = false;
  std::vector<Participant> participants_;  // before a pause
  bool complete_ = false;
  bool evaluated_ = false;
  std::optional<StatusOr<std::string>> checkpoint_;
  std::optional<Evaluation> new_best_;
  double next_try_ = 0;  // the earliest time for the next ModelOrder
};

}  // namespace weir
