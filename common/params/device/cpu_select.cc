#include "common/params/device/cpu_select.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "common/params/device/cpu_passes.h"

namespace weir {
namespace {

constexpr float kGuess = 0.9F;  // the guess is this fraction of the block's last threshold
constexpr float kNoCandidates = std::numeric_limits<float>::infinity();
constexpr uint32_t kSampleSize = 2048;

// Returns the bits of the value's magnitude. These integers have the same order as the magnitudes.
uint32_t MagnitudeBits(float value) { return std::bit_cast<uint32_t>(value) & 0x7fffffffU; }

float MeanMagnitude(std::span<const float> values) {
  double sum = 0;
  for (const float value : values) sum += std::abs(value);
  return static_cast<float>(sum / static_cast<double>(values.size()));
}

}  // namespace

void Selector::Compress(const BlockArrays& block, const OptimizerStep& step, bool bypass_cache,
                        Delta& delta, BlockStats& stats) {
  if (positions_.size() < block.size + kCandidateSlack) {
    positions_.resize(block.size + kCandidateSlack);
    values_.resize(block.size + kCandidateSlack);
  }
  const Candidates candidates{positions_.data(), values_.data()};
  const Rule& rule = block.rule;
  if (!rule.sparse()) {
    const PassResult pass = DensePass(block, step, kNoCandidates, candidates, bypass_cache);
    delta.entries.clear();
    delta.magnitude = 0;
    delta.bf16 = rule.select == Select::kBf16;
    delta.values.resize(block.size);
    MoveValues(block.residual, delta.bf16, delta.values);
    stats.residual_squares = std::isfinite(pass.residual_squares)
                                 ? SumSquares({block.residual, block.size})
                                 : pass.residual_squares;
    return;
  }

  const bool fixed = rule.select == Select::kFixed;
  const float guess =
      stats.threshold > 0 ? std::max(kGuess * stats.threshold, kLeastSent) : kNoCandidates;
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
    if (found < rule.count && !tracked) {
      floor = EstimateThreshold(block);
      found = DensePass(only_residual, step, floor, candidates).candidates;
      if (found < rule.count && floor > kLeastSent)
        found = DensePass(only_residual, step, floor = kLeastSent, candidates).candidates;
    }
    if (trackable && !tracked) StartCandidateSet(block, found, floor);
    count = std::min<size_t>(found, rule.count);
    stats.threshold = count > 0 ? KeepLargest(found, count) : 0;
  }
  if (count > 0) {
    const float magnitude = fixed ? rule.threshold : MeanMagnitude({values_.data(), count});
    stats.residual_squares =
        std::max(pass.residual_squares - Emit(count, magnitude, block.residual, delta), 0.0);
  }
  // The entries that were sent are still marked, so the set stays valid whatever remains of them.
  if (trackable) block.candidate_set->squares = stats.residual_squares;
}

std::optional<PassResult> Selector::ScanCandidateSet(const BlockArrays& block, float guess) {
  CandidateSet& candidate_set = *block.candidate_set;
  if (!candidate_set.valid() || !std::isfinite(candidate_set.squares)) return std::nullopt;
  if (guess < kNoCandidates) candidate_set.floor = std::max(candidate_set.floor, guess);
  size_t marked = 0;
  for (size_t word = 0; word < candidate_set.marks.size(); ++word) {
    for (uint64_t marks = std::exchange(candidate_set.marks[word], 0); marks != 0;
         marks &= marks - 1) {
      positions_[marked] = 64 * word + std::countr_zero(marks);
      __builtin_prefetch(block.residual + positions_[marked++]);
    }
  }
  size_t found = 0;
  for (size_t i = 0; i < marked; ++i) {
    const uint32_t position = positions_[found] = positions_[i];
    const float value = values_[found] = block.residual[position];
    candidate_set.Mark(position, value);
    found += std::abs(value) >= candidate_set.floor ? 1 : 0;
  }
  if (found < block.rule.count && candidate_set.floor > kLeastSent) return std::nullopt;
  return PassResult{found, candidate_set.squares};
}

void Selector::StartCandidateSet(const BlockArrays& block, size_t found, float floor) const {
  CandidateSet& candidate_set = *block.candidate_set;
  candidate_set.marks.assign((block.size + 63) / 64, 0);
  candidate_set.floor = floor;
  for (size_t i = 0; i < found; ++i) candidate_set.Mark(positions_[i], values_[i]);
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
  // A histogram finds the bin that holds the count-th largest magnitude, and only that bin is
  // partly sorted.
  constexpr uint32_t kBinBits = 10;
  const std::span<float> values(values_.data(), found);
  uint32_t low = std::numeric_limits<uint32_t>::max();
  uint32_t high = 0;
  for (const float value : values) {
    low = std::min(low, MagnitudeBits(value));
    high = std::max(high, MagnitudeBits(value));
  }
  const uint32_t shift = std::bit_width((high - low) >> kBinBits);
  const auto bin_of = [=](float value) { return (MagnitudeBits(value) - low) >> shift; };
  std::array<uint32_t, 1U << kBinBits> bins{};
  for (const float value : values) ++bins[bin_of(value)];
  uint32_t bin = bins.size() - 1;
  size_t wanted = count;  // the entries still to take from this bin and lower ones
  for (; bins[bin] < wanted; --bin) wanted -= bins[bin];

  magnitudes_.clear();
  for (const float value : values) {
    if (bin_of(value) == bin) magnitudes_.push_back(MagnitudeBits(value));
  }
  const auto last = magnitudes_.begin() + static_cast<ptrdiff_t>(wanted) - 1;
  std::nth_element(magnitudes_.begin(), last, magnitudes_.end(), std::greater());
  const uint32_t cut = *last;
  ptrdiff_t ties = std::count(magnitudes_.begin(), last + 1, cut);

  size_t kept = 0;
  for (size_t i = 0; i < found; ++i) {
    const uint32_t bits = MagnitudeBits(values[i]);
    positions_[kept] = positions_[i];
    values[kept] = values[i];
    kept += bits > cut ? 1 : 0;
    if (bits == cut && ties-- > 0) ++kept;
  }
  return std::bit_cast<float>(cut);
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
