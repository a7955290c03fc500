// The failures of a job whose numbers are no longer finite.
#pragma once

#include "common/base/cause.h"

namespace weir {

// Makes a failure with Cause::kDiverged. Its message has the symptom, and advice that suits a
// script or a built-in job.
inline Status Diverged(const std::string& symptom, bool scripted = false) {
  const char* advice =
      scripted ? "lower the learning rate, or clip the gradients"
               : "lower training.optimizer.lr, or set data.normalize, "
                 "training.schedule.warmup_steps or training.clip_norm, and pass --restart if "
                 "every checkpoint has diverged too";
  return WithCause(Cause::kDiverged, Failed("training diverged: {}; {}", symptom, advice));
}

inline bool IsDivergence(const Status& status) { return CauseOf(status) == Cause::kDiverged; }

// A worker skips a step whose loss or gradient is not finite. This fails once it has skipped too
// many steps in a row.
inline Status CheckSkips(int in_a_row, bool scripted) {
  constexpr int kMostSkipsInARow = 10;
  if (in_a_row < kMostSkipsInARow) return OkStatus();
  return Diverged(
      fmt::format("the loss or the gradient was not finite in {} steps in a row", in_a_row),
      scripted);
}

}  // namespace weir
