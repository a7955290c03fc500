#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace weir {

// Spares the CPU the dense pass over a residual that only sparse deltas change, as a shard's. It
// marks every entry whose magnitude is at least `floor`, and perhaps some others.
struct CandidateSet {
  std::vector<uint64_t> marks;  // a bit for each weight
  float floor = HUGE_VALF;      // infinite: it knows nothing
  double squares = 0;           // of the whole residual

  bool valid() const { return floor < HUGE_VALF; }
  void Forget() { floor = HUGE_VALF; }
  void Mark(uint32_t position, float value) {
    marks[position / 64] |= static_cast<uint64_t>(std::abs(value) >= floor) << position % 64;
  }
};

}  // namespace weir
