#include "server/coordinator/speed_balancer.h"

#include <algorithm>
#include <cmath>

namespace weir {
namespace {

// Measured speeds are inexact, so workers would drift apart. One that is behind therefore gets up
// to this much less work than its speed suggests, and one that is ahead this much more.
constexpr double kMostCorrection = 0.15;
constexpr double kFastSpeed = 0.8;  // workers of at least this relative speed set the pace

}  // namespace

void SpeedBalancer::Record(uint64_t worker, const Push& push) {
  Worker& own = workers_[worker];
  if (push.trained() && push.seconds > 0 && std::isfinite(push.seconds)) {
    if (kFastSpeed * own.seconds <= fastest_seconds_)
      leading_step_ = std::max(leading_step_, push.step);
    own.lag = leading_step_ - push.step;
    // One long step, such as an evaluation, moves the average only a little. The first step is
    // often long too, so a much shorter one replaces it.
    const double seconds = push.seconds;
    own.seconds = own.seconds == 0 || 2 * seconds < own.seconds
                      ? seconds
                      : own.seconds + (std::min(seconds, 2 * own.seconds) - own.seconds) / 8;
  }
  if (++pushes_ < workers_.size()) return;
  pushes_ = 0;
  fastest_seconds_ = HUGE_VAL;
  for (const auto& [id, each] : workers_) {
    if (each.seconds > 0) fastest_seconds_ = std::min(fastest_seconds_, each.seconds);
  }
}

double SpeedBalancer::SpeedOf(uint64_t worker) const {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || found->second.seconds == 0) return 1;
  return std::min(fastest_seconds_ / found->second.seconds, 1.0);
}

bool SpeedBalancer::SkipsNext(uint64_t worker, int64_t window) {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || found->second.seconds == 0) return false;
  Worker& own = found->second;
  const double speed = SpeedOf(worker);
  // Ideally the fastest worker passes this one in the middle of each of its steps. A lease takes
  // effect a window later, so a stronger correction would overshoot.
  const double behind = static_cast<double>(own.lag) - (1 / speed - 1) / 2;
  const double correction =
      std::clamp(behind / static_cast<double>(2 * window), -kMostCorrection, kMostCorrection);
  // During one of its steps, the others can go from a window behind it to a window ahead.
  const double least = 1 / static_cast<double>(2 * window - 1);
  own.credit += std::clamp(speed * (1 - correction), least, 1.0);
  if (own.credit < 1) return true;
  own.credit -= 1;
  return false;
}

}  // namespace weir
