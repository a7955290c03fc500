// Each worker's last folded step, coded against the previous update. When all workers move alike,
// the size does not depend on their number.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace weir {

struct Acks {
  int64_t advance = 0;
  std::vector<uint32_t> slots;  // ascending: those that moved by another amount
  std::vector<int64_t> slot_advances;
};

Acks EncodeAcks(std::span<const int64_t> before, std::span<const int64_t> after);

// By how many steps `slot` moved.
int64_t AdvanceOf(const Acks& acks, size_t slot);

}  // namespace weir
