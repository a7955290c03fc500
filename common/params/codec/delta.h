// The change to one block, and the rule that takes it from a residual.
#pragma once

#include <cstdint>
#include <vector>

namespace weir {

// Nothing smaller is ever sent. A weight plus a sent value is then never denormal, so replicas
// agree whether or not their machines flush denormals.
inline constexpr float kLeastSent = 0x1p-100F;

enum class Select : uint8_t {
  kLargest,  // the `count` largest entries, earlier ones winning ties, at their mean magnitude
  kFixed,    // every entry at or above `threshold`, as plus or minus `threshold`
  kBf16,     // every entry, rounded to bfloat16
  kFloat32,  // every entry
};

struct Rule {
  Select select = Select::kFloat32;
  uint32_t count = 0;
  float threshold = 0;

  constexpr bool sparse() const { return select == Select::kLargest || select == Select::kFixed; }
};

// At most one of `entries` and `values` is filled; with neither, the block does not change.
struct Delta {
  std::vector<uint32_t> entries;  // 2 x position, plus 1 if negative; ascending by position
  float magnitude = 0;            // of every entry

  std::vector<float> values;  // one for each weight
  bool bf16 = false;          // whether the values' low 16 bits are zero and stay at home

  // Keeps the capacity, so that a step allocates nothing.
  void Clear() {
    entries.clear();
    values.clear();
    magnitude = 0;
    bf16 = false;
  }
  bool operator==(const Delta&) const = default;
};

}  // namespace weir
