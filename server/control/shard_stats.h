#pragma once

#include <algorithm>

#include "common/protocol/messages.h"
#include "common/telemetry/metrics/metrics.h"

namespace weir {

// Counts the steps and samples of the pushes that one shard receives, and averages their loss.
class ShardStats {
 public:
  // The loss is a moving average over a tenth of the job, but over 2 to 50 steps.
  void set_total_steps(int64_t steps) {
    loss_steps_ = std::clamp(static_cast<double>(steps) / 10, 2.0, 50.0);
  }

  void Record(const Push& push, size_t participants) {
    if (!push.trained()) return;
    steps_ += 1 / static_cast<double>(participants);
    samples_ += push.samples;
    staleness_ = push.staleness;
    const double fade = 1 - 1 / (loss_steps_ * static_cast<double>(participants));
    faded_loss_ = fade * faded_loss_ + push.loss * static_cast<double>(push.samples);
    faded_samples_ = fade * faded_samples_ + static_cast<double>(push.samples);
  }

  TrainingMeasures Measures() const {
    TrainingMeasures measures{
        .steps = std::llround(steps_), .samples = samples_, .staleness = staleness_};
    if (faded_samples_ > 0) measures.loss = faded_loss_ / faded_samples_;
    return measures;
  }

 private:
  double loss_steps_ = 2;
  double steps_ = 0;
  int64_t samples_ = 0;
  int64_t staleness_ = 0;
  double faded_loss_ = 0;  // sums over samples, in which older steps count less
  double faded_samples_ = 0;
};

}  // namespace weir
