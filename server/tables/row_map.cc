#include "server/tables/row_map.h"

#include <sys/mman.h>

namespace weir {
namespace {

// With small pages, nearly every look-up in a large table would also miss the TLB. A large page is
// resident as a whole, so only a slab of several gets them.
void AdviseLargePages(void* slab, size_t bytes) {
  constexpr size_t kLargePage = size_t{2} << 20;
  if (bytes >= 4 * kLargePage && std::align(kLargePage, kLargePage, slab, bytes) != nullptr)
    madvise(slab, bytes - bytes % kLargePage, MADV_HUGEPAGE);
}

}  // namespace

uint32_t RowMap::TakeRow() {
  if (!free_.empty()) {
    const uint32_t index = free_.back();
    free_.pop_back();
    return index;
  }
  Require(end_ < kAbsent, "memory runs out before a map's indices do");
  if (const uint64_t rows = kFirstSlabRows << slabs_.size(); end_ + kFirstSlabRows == rows) {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    slabs_.push_back(std::make_unique_for_overwrite<char[]>(rows * row_bytes_));
    AdviseLargePages(slabs_.back().get(), rows * row_bytes_);
  }
  return end_++;
}

uint32_t RowMap::FindOrAdd(int64_t id, uint64_t hash) {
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
         free_.capacity() * sizeof(uint32_t);
}

}  // namespace weir
