#pragma once

#include <bit>
#include <cstdint>

#include "common/base/random.h"

namespace weir {

// Returns the data row for a sample position of the job. Each epoch is a different permutation of
// the rows, which is computed and never stored. A Feistel network permutes a range whose size is a
// power of four, and is applied repeatedly until the result is less than `rows`.
constexpr int64_t ShuffledRow(uint64_t seed, int64_t rows, int64_t position) {
  constexpr uint64_t kRounds = 6;
  const uint64_t key = RandomKey(seed, RandomUse::kShuffle, position / rows);
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(rows)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t row = position % rows;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t right = row & mask;
      row = right << half_bits |
            ((row >> half_bits ^ RandomBits(key, right * kRounds + round)) & mask);
    }
  } while (row >= static_cast<uint64_t>(rows));
  return static_cast<int64_t>(row);
}

}  // namespace weir
