#include "common/protocol/acks.h"

#include <algorithm>
#include <map>

namespace weir {

Acks EncodeAcks(std::span<const int64_t> before, std::span<const int64_t> after) {
  Acks acks;
  std::map<int64_t, size_t> votes;
  size_t most = 0;
  for (size_t slot = 0; slot < after.size(); ++slot) {
    const int64_t advance = after[slot] - before[slot];
    if (++votes[advance] <= most) continue;
    ++most;
    acks.advance = advance;
  }
  for (uint32_t slot = 0; slot < after.size(); ++slot) {
    if (after[slot] - before[slot] == acks.advance) continue;
    acks.slots.push_back(slot);
    acks.slot_advances.push_back(after[slot] - before[slot]);
  }
  return acks;
}

int64_t AdvanceOf(const Acks& acks, size_t slot) {
  for (size_t i = 0; i < std::min(acks.slots.size(), acks.slot_advances.size()); ++i) {
    if (acks.slots[i] == slot) return acks.slot_advances[i];
  }
  return acks.advance;
}

}  // namespace weir
