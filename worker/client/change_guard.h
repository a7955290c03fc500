#pragma once

#include <algorithm>

namespace weir {

// Decides whether the change that one step makes to a block of weights is too large to be real. It
// must be far larger than the recent changes, and also far larger than the weights themselves.
// Warm-up, a restarted schedule and unfreezing meet only the first condition. So does loading other
// weights, which moves a block by about its own norm.
class ChangeGuard {
 public:
  // A change up to this size is accepted whatever the weights are.
  double most_unchecked() const { return std::max(kOverRecent * recent_, kOverWeights); }

  // For a larger change. `weights` is the largest norm of a block.
  bool Accepts(double change, double weights) const {
    // The first change of a job, or of weights that are all zero, has nothing to be compared with.
    if (recent_ == 0 && (job_untrained_ || weights == 0)) return true;
    return change <= kOverWeights * weights;
  }

  void NoteAccepted(double change) { recent_ = std::max(change, kFade * recent_); }
  // Says whether the job had taken no step when this worker took its first.
  void set_job_untrained(bool untrained) { job_untrained_ = untrained; }
  double recent() const { return recent_; }

 private:
  static constexpr double kOverRecent = 30;
  static constexpr double kOverWeights = 10;
  static constexpr double kFade = 0.99;

  double recent_ = 0;  // the largest accepted change, in which older ones count less
  bool job_untrained_ = false;
};

}  // namespace weir
