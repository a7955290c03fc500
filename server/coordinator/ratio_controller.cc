#include "server/coordinator/ratio_controller.h"

#include <algorithm>
#include <cmath>

namespace weir {
namespace {

constexpr size_t kLeastRounds = 4;  // in an interval
constexpr double kLeastSeconds = 0.5;
constexpr size_t kMostPushes = 65536;
constexpr int kIntervalsPerProbe = 8;
constexpr double kProbeFactor = 8;
constexpr double kJumpBudgets = 1.4;  // a cost of this many budgets starts a probe at once
constexpr double kTooLowFactor = 3;
constexpr double kClearDrop = 2.5;
constexpr double kNoiseWeight = 0.25;  // the weight of a new measurement in the moving average
constexpr double kDeadBand = 1.1;      // a smaller change is noise

}  // namespace

RatioController::RatioController(const Job& job)
    : job_(job), ratio_(static_cast<float>(job.compression.ratio)) {}

void RatioController::Record(const Push& push, size_t participants, double now) {
  if (!push.trained() || push.ratio != ratio() || !(push.overhead >= 0 && push.overhead < 1e30F))
    return;
  // A push reports the wait before its step, and that wait was for a message sent one window
  // earlier. The first window of pushes at a new ratio is therefore ignored.
  if (ignored_pushes_ <
      std::max(job_.consistency.window(), push.window) * static_cast<int64_t>(participants)) {
    ++ignored_pushes_;
    return;
  }
  if (overheads_.empty()) began_ = now;
  overheads_.push_back(push.overhead);
  if (overheads_.size() < kMostPushes &&
      (overheads_.size() < kLeastRounds * participants || now < began_ + kLeastSeconds))
    return;
  const double overhead = TypicalOverhead(participants);
  overheads_.clear();
  const std::optional<Probe> probe = std::exchange(probe_, std::nullopt);
  probe ? AfterProbe(*probe, overhead) : AfterInterval(overhead);
  if (ratio() != push.ratio) ignored_pushes_ = 0;
}

// Except in async mode, workers also wait for the slowest worker. Only the least overhead of each
// round is then due to the exchange.
double RatioController::TypicalOverhead(size_t participants) {
  const size_t rank =
      overheads_.size() / 2 / (job_.consistency.mode == Mode::kAsync ? 1 : participants);
  const auto typical = overheads_.begin() + static_cast<ptrdiff_t>(rank);
  std::ranges::nth_element(overheads_, typical);
  return *typical;
}

double RatioController::Budget() const { return kBudget * (1 + floor_.value_or(0)); }

void RatioController::NoteNoise(double one, double other) {
  const double difference = std::abs(one - other);
  noise_ = noise_ ? *noise_ + kNoiseWeight * (difference - *noise_) : difference;
}

void RatioController::AfterInterval(double overhead) {
  const double most = job_.compression.max_ratio;
  const bool has_room = 2 * ratio_ <= most;
  const double cost = overhead - floor_.value_or(0);
  // A jump may come from a longer round trip, which no ratio helps, so it only starts a probe.
  const bool jumped = has_room && cost > kJumpBudgets * Budget() && Significant(cost);
  if (!floor_ || ++intervals_ >= kIntervalsPerProbe || jumped) {
    const double other = has_room ? std::min(kProbeFactor * ratio_, most) : ratio_ / 2;
    probe_ = {static_cast<float>(other), overhead};
    return;
  }
  floor_ = std::min(*floor_, overhead);
  // The square root moves the ratio only half of the way, because one interval is noisy.
  if (cost < Budget()) Scale(std::sqrt(std::max(cost, 0.0) / Budget()));
}

// Called after the probe and, unless the overhead has clearly dropped, again after the following
// interval. That interval shows whether the probe caused the difference.
void RatioController::AfterProbe(Probe probe, double overhead) {
  if (probe.during) {
    NoteNoise(probe.before, overhead);
  } else if (probe.during = overhead; overhead * kClearDrop > probe.before) {
    probe_ = probe;
    return;
  } else {
    overhead = probe.before;
  }
  const auto cost_from = [&](double usual) {
    return std::clamp((usual - *probe.during) / (1 - ratio_ / probe.ratio), 0.0, usual);
  };
  const double cost = std::min(cost_from(probe.before), cost_from(overhead));
  floor_ = (probe.before + overhead) / 2 - cost;
  intervals_ = 0;
  if (cost > Budget() && !Significant(cost)) return;
  max_ratio_too_low_ = ratio_ * cost / Budget() > kTooLowFactor * job_.compression.max_ratio;
  Scale(cost / Budget());
}

// The ratio at most halves each time, because a ratio that is too low can slow the job greatly.
void RatioController::Scale(double factor) {
  if (factor < kDeadBand && factor > 1 / kDeadBand) return;
  ratio_ = static_cast<float>(std::clamp(std::round(ratio_ * std::max(factor, 0.5)),
                                         kLeastAutoRatio, job_.compression.max_ratio));
}

}  // namespace weir
