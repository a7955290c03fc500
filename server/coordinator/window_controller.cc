#include "server/coordinator/window_controller.h"

#include <algorithm>
#include <cmath>

namespace weir {
namespace {

constexpr double kLeastIntervalSeconds = 0.5;
constexpr int64_t kLeastIntervalSteps = 8;
constexpr int kLongestPause = 64;  // in intervals
// Waiting that has risen by this much since a trial failed has a new cause.
constexpr double kNewWaiting = 0.1;

}  // namespace

void WindowController::Pause::Lengthen() { left = length = std::min(4 * length, kLongestPause); }

void WindowController::Record(uint64_t worker, const Push& push, size_t participants, double now) {
  if (!std::isfinite(push.waited + push.seconds)) return;
  // The first window of pushes after a change still shows the effect of the previous window.
  const auto workers = static_cast<int64_t>(participants);
  const int64_t measured = ++pushes_ - window() * workers;
  if (measured <= 0) {
    began_ = now;
    trained_ = 0;
    times_.clear();
    return;
  }
  times_[worker].waited += std::max(push.waited, 0.0F);
  times_[worker].computed += std::max(push.seconds, 0.0F);
  trained_ += push.trained() ? 1 : 0;
  if (measured < std::max(2 * window(), kLeastIntervalSteps) * workers ||
      now < began_ + kLeastIntervalSeconds)
    return;
  pushes_ = 0;
  AfterInterval(Measure(now - began_));
}

WindowController::Interval WindowController::Measure(double seconds) const {
  double sum = 0;
  double squares = 0;
  for (const auto& [worker, times] : times_) {
    const double waiting =
        std::min(times.waited / std::max(times.waited + times.computed, 1e-9), 0.999);
    sum += waiting;
    squares += waiting * waiting;
  }
  const auto workers = static_cast<double>(times_.size());
  return {sum / workers, squares / std::max(sum, 1e-9),
          static_cast<double>(trained_) / workers / seconds};
}

bool WindowController::TrialSucceeded(int64_t trial, const Interval& before,
                                      const Interval& during) const {
  if (trial < window_)
    return during.waiting < std::max(before.waiting, kMostWaiting / 2) + kMostWaiting / 2;
  const double growth = static_cast<double>(trial) / static_cast<double>(window_);
  // This is the gain in speed if all waiting is due to the round trip.
  const double typical = before.typical_waiting;
  const double hidden = std::min((1 - typical) * (growth - 1) / typical, 1.0);
  const double expected = hidden * before.waiting / (1 - before.waiting);
  return during.waiting < before.waiting && during.rate > before.rate * (1 + expected / 3);
}

void WindowController::AfterInterval(const Interval& interval) {
  // One interval with a pause in it, such as an evaluation, is no reason to grow.
  double waiting = std::min(interval.waiting, last_.value_or(interval).waiting);
  if (const std::optional<int64_t> trial = std::exchange(trial_, std::nullopt)) {
    const bool grows = *trial > window_;
    Pause& pause = grows ? before_growing_ : before_shrinking_;
    if (!TrialSucceeded(*trial, last_.value(), interval)) {
      pause.Lengthen();
      if (grows) waiting_at_failure_ = last_.value().waiting;
      shrink_by_ = 1;
      return;
    }
    window_ = *trial;
    waiting = interval.waiting;
    // In ssp a smaller window may cause waiting only later, so each one runs twice before the next.
    pause = {.left = grows ? 0 : 1};
    shrink_by_ = grows ? 1 : std::min(2 * shrink_by_, window_);
    if (grows) before_shrinking_ = {.left = 4};
  }
  if (waiting > waiting_at_failure_ + kNewWaiting) before_growing_ = {};
  last_ = interval;
  const bool may_grow = --before_growing_.left < 0;
  const bool may_shrink = --before_shrinking_.left < 0;
  before_growing_.left = std::max(before_growing_.left, 0);
  before_shrinking_.left = std::max(before_shrinking_.left, 0);
  if (waiting > kMostWaiting && may_grow) {
    // This window would hide the waiting, if all of it were due to the round trip.
    const double busy = std::max(1 - interval.typical_waiting, 0.5);
    Try(std::llround(std::ceil(static_cast<double>(window_) / busy)));
  }
  // Waiting that has only just begun would hide what a smaller window adds to it.
  if (!trial_ && may_shrink && interval.waiting < waiting + kMostWaiting / 2)
    Try(window_ - std::clamp(shrink_by_, window_ / 16, std::max<int64_t>(window_ / 7, 1)));
}

void WindowController::Try(int64_t window) {
  const int64_t allowed = consistency_.WithWindow(window).window();
  if (allowed != window_) trial_ = allowed;
}

}  // namespace weir
