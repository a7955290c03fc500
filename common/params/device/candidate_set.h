#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace weir {

// The positions of a residual's large entries. It lets the CPU select the largest entries without
// scanning the whole residual, provided that only sparse deltas change the residual, as on a shard.
// Every entry whose magnitude is at least `floor` is marked, and some smaller ones may be too.
struct CandidateSet {
  std::vector<uint64_t> marks;  // one bit for each weight
  float floor = HUGE_VALF;      // infinite while the set is not valid
  double squares = 0;           // the sum of the squares of the whole residual

  bool valid() const { return floor < HUGE_VALF; }
  void Forget() { floor = HUGE_VALF; }
  void Prefetch() const {
    constexpr size_t kWordsPerLine = 8;
    for (size_t word = 0; word < marks.size(); word += kWordsPerLine)
      __builtin_prefetch(&marks[word], 1);
  }
  void Mark(uint32_t position, float value) {
    marks[position / 64] |= static_cast<uint64_t>(std::abs(value) >= floor) << position % 64;
  }
};

}  // namespace weir
