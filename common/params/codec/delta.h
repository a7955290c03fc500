// A delta is a change to one block. A rule says which part of a residual becomes the delta.
#pragma once

#include <cstdint>
#include <vector>

namespace weir {

// No nonzero value of a smaller magnitude is ever sent. Adding a sent value to a weight therefore
// never gives a denormal, so replicas agree whether or not their machines flush denormals.
inline constexpr float kLeastSent = 0x1p-100F;

// Which entries of a residual are sent, and with which values. Entries are compared by magnitude.
enum class Select : uint8_t {
  kLargest,  // the `count` largest, sent with their mean magnitude; earlier entries win ties
  kFixed,    // every entry that reaches `threshold`, sent as plus or minus `threshold`
  kBf16,     // every entry, rounded to bfloat16
  kFloat32,  // every entry, unchanged
};

struct Rule {
  Select select = Select::kFloat32;
  uint32_t count = 0;
  float threshold = 0;

  constexpr bool sparse() const { return select == Select::kLargest || select == Select::kFixed; }
};

// A sparse delta fills `entries`, and a dense delta fills `values`. If both are empty, the block
// does not change.
struct Delta {
  std::vector<uint32_t> entries;  // 2 x position, plus 1 if negative; ascending by position
  float magnitude = 0;            // shared by all entries

  std::vector<float> values;  // one for each weight
  bool bf16 = false;          // if true, the values' low 16 bits are zero and are not sent

  // Empties the delta but keeps the vectors' capacity, so that later steps allocate nothing.
  void Clear() {
    entries.clear();
    values.clear();
    magnitude = 0;
    bf16 = false;
  }
  bool operator==(const Delta&) const = default;
};

}  // namespace weir
