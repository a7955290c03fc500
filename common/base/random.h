// Counter-based random numbers. A value depends only on its key and counter, so every machine,
// thread and device draws the same bits. The bits come from integer arithmetic alone. nvcc compiles
// this file too.
#pragma once

#include <cstdint>

#include "common/base/any_device.h"

namespace weir {

// Each use of the job's seed has its own stream of random numbers.
enum class RandomUse : uint8_t {
  kFirstWeights = 1,
  kShuffle = 2,
  kDropout = 3,
  kSplit = 4,
  kNewRows = 5
};

// Returns the output of SplitMix64 seeded with `key`, after `counter` earlier draws.
WEIR_ANY_DEVICE constexpr uint64_t RandomBits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

// Returns a value that is uniform on [0, 1), in steps of 2^-24.
WEIR_ANY_DEVICE constexpr float RandomUnit(uint64_t key, uint64_t counter) {
  return static_cast<float>(static_cast<int32_t>(RandomBits(key, counter) >> 40)) * 0x1p-24F;
}

// Returns the key of one stream. `index` separates the streams of one use, such as each epoch's.
constexpr uint64_t RandomKey(uint64_t seed, RandomUse use, uint64_t index) {
  return RandomBits(RandomBits(seed, static_cast<uint64_t>(use)), index);
}

}  // namespace weir
