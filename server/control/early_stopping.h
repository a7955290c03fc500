#pragma once

#include <cmath>

#include "common/job/plan.h"
#include "common/protocol/messages.h"

namespace weir {

// Decides whether scores are the best so far, and when patience has run out. Its only state is the
// best evaluation, so a resumed job makes the same decisions.
class EarlyStopping {
 public:
  // `kept` is the evaluation of the best weights on disk.
  EarlyStopping(const EarlyStoppingSpec& spec, const std::optional<Evaluation>& kept)
      : spec_(spec), best_(kept), kept_(kept) {}

  bool Improves(const Scores& scores) const {
    return !best_ || Gain(scores, best_->scores) > spec_.min_delta;
  }
  // Call with an evaluation that improves. `kept` is whether its weights could be written.
  void Record(const Evaluation& best, bool kept) {
    best_ = best;
    if (kept) kept_ = best;
  }

  bool OutOfPatience(const Plan& plan, int64_t position) const {
    const auto evaluations = [&](int64_t at) { return plan.StepAt(at) / plan.eval_every(); };
    return best_ && evaluations(position) - evaluations(best_->position) >= spec_.patience;
  }

  const std::optional<Evaluation>& kept() const { return kept_; }
  void LoseKept() { kept_.reset(); }

 private:
  double Gain(const Scores& now, const Scores& before) const {
    if (spec_.by_accuracy)
      return now.validation_accuracy.value_or(0) - before.validation_accuracy.value_or(0);
    return before.validation_loss.value_or(HUGE_VAL) - now.validation_loss.value_or(HUGE_VAL);
  }

  EarlyStoppingSpec spec_;
  std::optional<Evaluation> best_;
  std::optional<Evaluation> kept_;
};

}  // namespace weir
