#include "common/params/device/cpu_select.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "common/params/device/cpu_passes.h"

namespace weir {
namespace {

constexpr float kNoCandidates = std::numeric_limits<float>::infinity();
constexpr size_t kReservedUpdates = 3;
constexpr uint32_t kSampleSize = 2048;

// Returns the bits of the value's magnitude. These integers have the same order as the magnitudes.
uint32_t MagnitudeBits(float value) { return std::bit_cast<uint32_t>(value) & 0x7fffffffU; }

// Many entries lie just below the threshold, and each candidate costs time. The margin therefore
// shrinks while it gives far too many, and grows quickly when it has given too few.
float NextMargin(float margin, size_t found, size_t wanted) {
  constexpr float kLeastMargin = 0.005F;
  constexpr float kMostMargin = 0.2F;
  const float factor = found < wanted ? 2 : found > wanted + wanted / 3 ? 0.85F : 1;
  return std::clamp(factor * margin, kLeastMargin, kMostMargin);
}

float MeanMagnitude(std::span<const float> values) {
  double sum = 0;
  for (const float value : values) sum += std::abs(value);
  return static_cast<float>(sum / static_cast<double>(values.size()));
}

}  // namespace

void Selector::Compress(const BlockArrays& block, const OptimizerStep& step, bool bypass_cache,
                        Delta& delta, BlockStats& stats) {
  if (capacity_ < block.size + kCandidateSlack) {
    capacity_ = block.size + kCandidateSlack;
    // NOLINTBEGIN(modernize-avoid-c-arrays)
    positions_ = std::make_unique_for_overwrite<uint32_t[]>(capacity_);
    values_ = std::make_unique_for_overwrite<float[]>(capacity_);
    // NOLINTEND(modernize-avoid-c-arrays)
  }
  const Candidates candidates{positions_.get(), values_.get()};
  const Rule& rule = block.rule;
  if (!rule.sparse()) {
    const PassResult pass = DensePass(block, step, kNoCandidates, candidates, bypass_cache);
    delta.entries.clear();
    delta.magnitude = 0;
    delta.bf16 = rule.select == Select::kBf16;
    delta.values.resize(block.size);
    MoveValues(block.residual, delta.bf16, delta.values);
    stats.dense_squares = pass.residual_squares;
    stats.residual_squares = std::isfinite(pass.residual_squares)
                                 ? SumSquares({block.residual, block.size})
                                 : pass.residual_squares;
    return;
  }

  const bool fixed = rule.select == Select::kFixed;
  const float guess = stats.threshold > 0
                          ? std::max((1 - stats.margin) * stats.threshold, kLeastSent)
                          : kNoCandidates;
  const bool trackable = block.candidate_set != nullptr && !fixed;
  const std::optional<PassResult> tracked =
      trackable ? ScanCandidateSet(block, guess) : std::nullopt;
  float floor = fixed ? rule.threshold : guess;
  const PassResult pass =
      tracked ? *tracked : DensePass(block, step, floor, candidates, bypass_cache);
  delta.Clear();
  stats.residual_squares = pass.residual_squares;
  if (!std::isfinite(pass.residual_squares)) return;

  size_t count = pass.candidates;
  if (fixed) {
    stats.threshold = rule.threshold;
  } else {
    const BlockArrays only_residual{.size = block.size, .residual = block.residual};
    size_t found = pass.candidates;
    // A candidate set has to last for many steps, so its margin stays wide.
    if (!trackable) stats.margin = NextMargin(stats.margin, found, rule.count);
    if (found < rule.count && !tracked) {
      floor = EstimateThreshold(block);
      found = DensePass(only_residual, step, floor, candidates).candidates;
      if (found < rule.count && floor > kLeastSent)
        found = DensePass(only_residual, step, floor = kLeastSent, candidates).candidates;
    }
    if (trackable)
      found = RefillCandidateSet(block, found, tracked ? block.candidate_set->floor : floor,
                                 tracked.has_value());
    count = std::min<size_t>(found, rule.count);
    stats.threshold = count > 0 ? KeepLargest(found, count) : 0;
  }
  if (count > 0) {
    const float magnitude = fixed ? rule.threshold : MeanMagnitude({values_.get(), count});
    stats.residual_squares =
        std::max(pass.residual_squares - Emit(count, magnitude, block.residual, delta), 0.0);
  }
  if (!trackable) return;
  // What remains of an entry can be larger than the entry was, and so newly reach the floor.
  for (size_t i = 0; i < count; ++i)
    block.candidate_set->Mark(positions_[i], block.residual[positions_[i]]);
  block.candidate_set->squares = stats.residual_squares;
}

std::optional<PassResult> Selector::ScanCandidateSet(const BlockArrays& block, float guess) {
  CandidateSet& candidate_set = *block.candidate_set;
  if (!candidate_set.valid() || !std::isfinite(candidate_set.squares)) return std::nullopt;
  if (guess < kNoCandidates) candidate_set.floor = std::max(candidate_set.floor, guess);
  const size_t marked =
      CollectMarked(candidate_set.marks, block.residual, {positions_.get(), values_.get()});
  std::ranges::fill(candidate_set.marks, 0);
  size_t found = 0;
  for (size_t i = 0; i < marked; ++i) {
    positions_[found] = positions_[i];
    const float value = values_[found] = values_[i];
    found += std::abs(value) >= candidate_set.floor ? 1 : 0;
  }
  if (found < block.rule.count && candidate_set.floor > kLeastSent) return std::nullopt;
  return PassResult{found, candidate_set.squares};
}

// With many workers, a great many entries gather just below the threshold. The set keeps only
// enough of them to last for a few updates, because each one is read again for every update.
size_t Selector::RefillCandidateSet(const BlockArrays& block, size_t found, float floor,
                                    bool marks_are_clear) {
  const size_t kept = kReservedUpdates * block.rule.count;
  if (kept > 0 && found > kept + block.rule.count)
    floor = std::nextafter(KeepLargest(std::exchange(found, kept), kept), HUGE_VALF);
  CandidateSet& candidate_set = *block.candidate_set;
  if (!marks_are_clear) candidate_set.marks.assign((block.size + 63) / 64, 0);
  candidate_set.floor = floor;
  for (size_t i = 0; i < found; ++i) candidate_set.Mark(positions_[i], values_[i]);
  return found;
}

float Selector::EstimateThreshold(const BlockArrays& block) {
  // The stride is odd, so that the sample covers many columns of a weight matrix.
  const uint32_t stride = block.size / kSampleSize | 1;
  magnitudes_.clear();
  for (uint32_t i = 0; i < block.size; i += stride)
    magnitudes_.push_back(MagnitudeBits(block.residual[i]));
  // The margin is wide, because an estimate that is too high costs another pass.
  const size_t rank = block.rule.count / stride * 3 / 2 + 12;
  if (rank >= magnitudes_.size()) return kLeastSent;
  const auto at = magnitudes_.begin() + static_cast<ptrdiff_t>(rank);
  std::nth_element(magnitudes_.begin(), at, magnitudes_.end(), std::greater());
  return std::max(std::bit_cast<float>(*at), kLeastSent);
}

float Selector::KeepLargest(size_t found, size_t count) {
  float* values = values_.get();
  uint32_t* positions = positions_.get();
  const SelectionCut cut = FindCut({values, found}, count);
  const uint32_t cut_bits = MagnitudeBits(cut.magnitude);
  size_t kept = 0;
  size_t i = 0;
  const auto keep_if = [&](bool selected) {
    positions[kept] = positions[i];
    values[kept] = values[i];
    kept += selected ? 1 : 0;
  };
  for (size_t ties = cut.ties; ties > 0; ++i) {
    const uint32_t bits = MagnitudeBits(values[i]);
    ties -= bits == cut_bits ? 1 : 0;
    keep_if(bits >= cut_bits);
  }
  for (; i < found; ++i) keep_if(MagnitudeBits(values[i]) > cut_bits);
  return cut.magnitude;
}

double Selector::Emit(size_t count, float magnitude, float* residual, Delta& delta) const {
  delta.magnitude = magnitude;
  delta.entries.resize(count);
  double fall = 0;
  for (size_t i = 0; i < count; ++i) {
    const float before = values_[i];
    const float after = before - std::copysign(magnitude, before);
    residual[positions_[i]] = after;
    delta.entries[i] = 2 * positions_[i] + (std::bit_cast<uint32_t>(before) >> 31);
    fall += before * before - after * after;
  }
  return fall;
}

}  // namespace weir
