#include "server/control/loss_monitor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weir {
namespace {

constexpr int64_t kFirstSamples = 32;
constexpr size_t kGroupSize = 21;
constexpr size_t kLeastLastGroup = 5;
constexpr int kGroupsInARow = 3;

// These are rises above the best level, in units of the first loss, or of 1 if that is more.
constexpr double kSuspectRise = 0.25;
constexpr double kDivergingRise = 0.5;
constexpr double kRuinedRise = 1000;
// The rise of a mean above the first loss, which for other models depends much on the samples.
constexpr double kClassifierMeanRise = 0.5;
constexpr double kMeanRise = 10;

}  // namespace

void LossMonitor::Record(double loss, int64_t samples) {
  if (!std::isfinite(loss)) return;
  loss = std::clamp(loss, -1e38, 1e38);
  if (levels_) {
    group_.push_back(loss);
    if (group_.size() == kGroupSize) JudgeGroup(*levels_, /*last=*/false);
    return;
  }
  const int64_t count = samples > 0 ? samples : kFirstSamples;
  first_sum_ += loss * static_cast<double>(count);
  first_samples_ += count;
  if (first_samples_ < kFirstSamples) return;
  // The first batch may have been an easy one, so the best level begins well above it.
  const double first = first_sum_ / static_cast<double>(first_samples_);
  levels_ = {first, first + 2 * std::max(std::abs(first), 1.0)};
}

void LossMonitor::JudgeRest() {
  if (levels_ && group_.size() >= kLeastLastGroup) return JudgeGroup(*levels_, /*last=*/true);
  if (!worse_than_first_[0]) return;
  health_ = std::max(health_, Health::kDiverging);
  latest_ = last_worse_mean_;
}

void LossMonitor::JudgeGroup(const LossLevels& levels, bool last) {
  std::ranges::sort(group_);
  const double unit = std::max({std::abs(levels.first), std::abs(levels.best), 1.0});
  const double least_rise = (group_.front() - levels.best) / unit;
  const double usual_rise = (group_[group_.size() / 4] - levels.best) / unit;
  const double median = group_[group_.size() / 2];
  const double mean =
      std::reduce(group_.begin(), group_.end()) / static_cast<double>(group_.size());
  group_.clear();
  ++groups_;

  const double most_mean = levels.first + (classifier_ ? kClassifierMeanRise : kMeanRise) *
                                              std::max(std::abs(levels.first), 1.0);
  const bool worse = mean > most_mean;
  (worse_than_first_ <<= 1)[0] = worse;
  if (worse) last_worse_mean_ = mean;
  const bool often_worse = worse_than_first_.count() >= kGroupsInARow || (last && worse);
  latest_ = often_worse ? last_worse_mean_ : median;

  high_groups_ = usual_rise > kDivergingRise ? high_groups_ + 1 : 0;
  huge_groups_ = least_rise > kRuinedRise ? huge_groups_ + 1 : 0;
  if (huge_groups_ >= (last ? 1 : kGroupsInARow)) {
    health_ = Health::kRuined;
  } else if (high_groups_ >= kGroupsInARow || huge_groups_ > 0 || often_worse ||
             (last && least_rise > kDivergingRise)) {
    health_ = Health::kDiverging;
  } else if (usual_rise <= kSuspectRise && !worse) {
    health_ = Health::kGood;
  } else {
    health_ = std::clamp(health_, Health::kSuspect, Health::kDiverging);
  }
  if (!last) levels_ = {levels.first, std::min(levels.best, median)};
}

}  // namespace weir
