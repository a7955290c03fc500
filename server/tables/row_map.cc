#include "server/tables/row_map.h"

#include <algorithm>
#include <bit>

namespace weir {

RowMap::RowMap(size_t row_bytes, SlabMemory& memory)
    : row_bytes_(row_bytes),
      slab_bits_(std::bit_width(std::max<size_t>(kSlabBytes / row_bytes, 1)) - 1),
      indices_(0, Hash{this}, Equal{this}),
      memory_(memory) {}

uint32_t RowMap::TakeRow() {
  if (!free_.empty()) {
    const uint32_t index = free_.back();
    free_.pop_back();
    return index;
  }
  Require(end_ < kAbsent, "memory runs out before a map's indices do");
  if (end_ >> slab_bits_ == slabs_.size()) slabs_.push_back(memory_.Take(row_bytes_ << slab_bits_));
  return end_++;
}

// The set would grow by itself when it is 7/8 full, but would read the rows' ids in a random order.
void RowMap::GrowIfFull() {
  const size_t capacity = indices_.capacity();
  if (!free_.empty() || size() < capacity - capacity / 8) return;
  indices_.clear();
  indices_.reserve(capacity + 1);
  for (uint32_t index = 0; index < end_; ++index) indices_.insert(index);
}

uint32_t RowMap::FindOrAdd(int64_t id, uint64_t hash) {
  GrowIfFull();
  return *indices_.lazy_emplace(Key{id, hash}, [&](const auto& construct) {
    const uint32_t index = TakeRow();
    (*this)[index] = {id, 0};
    construct(index);
  });
}

void RowMap::Remove(uint32_t index) {
  indices_.erase(index);
  (*this)[index].stamp = 0;
  free_.push_back(index);
}

size_t RowMap::bytes() const {
  return end_ * row_bytes_ + indices_.capacity() * (sizeof(uint32_t) + 1) +
         slabs_.capacity() * sizeof(char*) + free_.capacity() * sizeof(uint32_t);
}

}  // namespace weir
