#include "common/params/blocks/turns.h"

#include <algorithm>
#include <cmath>

namespace weir {
namespace {

constexpr double kRatioPerStep = 62.5;
constexpr int kMostCallsBehind = 8;
constexpr int64_t kLastStep = int64_t{1} << 60;

// Multiples of the golden ratio spread the turns evenly over all blocks, and also over every nth
// block. Each step therefore has about the same bytes for each shard and in each piece.
int64_t PhaseOf(size_t id, int64_t period) {
  const uint32_t fraction = static_cast<uint32_t>(id) * 0x9e3779b9U;
  return int64_t{fraction} * period >> 32;
}

}  // namespace

int64_t TurnPeriod(double ratio) {
  return std::max<int64_t>(std::llround(ratio / kRatioPerStep), 1);
}

void TurnClock::Advance(int64_t least, int64_t most) {
  least = std::clamp<int64_t>(least, 0, kLastStep);
  behind_ = step_ && most < *step_ ? behind_ + 1 : 0;
  before_ = step_ && behind_ < kMostCallsBehind ? *step_ : least - 1;
  step_ = std::max(before_, least);
}

bool TurnClock::Due(size_t id, int64_t period) const {
  const int64_t shift = PhaseOf(id, period) + period;  // which keeps the dividends positive
  return period == 1 || (step_.value_or(0) + shift) / period != (before_ + shift) / period;
}

}  // namespace weir
