#pragma once

#include "server/coordinator/context.h"

namespace weir {

// Warns, once for each reason, that the job's ratio is too low.
class RatioAdvice {
 public:
  // `context` must outlive the advice.
  explicit RatioAdvice(CoordinatorContext& context) : context_(context) {}

  void NoteSlowAtMaxRatio() {
    if (std::exchange(warned_of_speed_, true)) return;
    context_.outbox.Warn(fmt::format(
        "sending and coding slow the job even at compression.max_ratio, {:g}; raise that "
        "or the batch size",
        context_.job.compression.max_ratio));
  }

  // The limits come from the transformer in docs/benchmarks.md, which was measured 16 steps late.
  void CheckLateness(int64_t window, double ratio) {
    constexpr int64_t kLateSteps = 12;
    constexpr double kLeastRatio = 500;
    const bool sparse =
        context_.job.compression.type == CompressionType::kThreshold && ratio >= kLeastRatio;
    if (!context_.job.scripted || sparse || window <= kLateSteps ||
        std::exchange(warned_of_lateness_, true))
      return;
    context_.control.Warn(fmt::format(
        "updates may be {} steps late, and a transformer then learns far worse unless few weights "
        "change in each step; set compression: {{ratio: 1000, turns: true}}, or use larger batches",
        window - 1));
  }

 private:
  CoordinatorContext& context_;
  bool warned_of_speed_ = false;
  bool warned_of_lateness_ = false;
};

}  // namespace weir
