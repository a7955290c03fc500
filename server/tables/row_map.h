#pragma once

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <vector>

#include "common/params/tables/table_spec.h"
#include "server/tables/slab_memory.h"

namespace weir {

// Rows by id. They lie in slabs that never move, and a hash set holds only their indices, because a
// row has its own id. That takes 6 to 12 bytes a row.
class RowMap {
 public:
  static constexpr uint32_t kAbsent = ~uint32_t{0};

  // `memory` must outlive the map.
  RowMap(size_t row_bytes, SlabMemory& memory);
  RowMap(const RowMap&) = delete;

  // Each `hash` is HashOfId(id).
  void Prefetch(uint64_t hash) const { indices_.prefetch(AnyId{hash}); }
  // Reads no row. It returns kAbsent only if the id has none, and otherwise nearly always its
  // index.
  uint32_t Guess(uint64_t hash) const {
    const auto found = indices_.find(AnyId{hash});
    return found == indices_.end() ? kAbsent : *found;
  }
  uint32_t Find(int64_t id, uint64_t hash) const {
    const auto found = indices_.find(Key{id, hash});
    return found == indices_.end() ? kAbsent : *found;
  }
  // Returns the index of the id's row. A row that is new has the stamp 0, which the caller must
  // raise, and no values yet.
  uint32_t FindOrAdd(int64_t id, uint64_t hash);
  void Remove(uint32_t index);

  // The indices below this have a row, whose stamp is 0 if it has been removed.
  uint32_t end() const { return end_; }
  RowHead& operator[](uint32_t index) const {
    const size_t within = index & ((1U << slab_bits_) - 1);
    return *reinterpret_cast<RowHead*>(slabs_[index >> slab_bits_] + within * row_bytes_);
  }

  // These two only serve prefetching. The next row is null if it would begin a slab.
  void PrefetchSlab(uint32_t index) const {
    __builtin_prefetch(slabs_.data() + (std::min(index, end_) >> slab_bits_));
  }
  const RowHead* NextRow() const {
    return end_ >> slab_bits_ < slabs_.size() ? &(*this)[end_] : nullptr;
  }

  size_t size() const { return indices_.size(); }
  bool has_free_row() const { return !free_.empty(); }
  // The memory in use, without the rest of the last slab.
  size_t bytes() const;

 private:
  static constexpr size_t kSlabBytes = 4096;  // at most, unless one row is larger

  struct Key {
    int64_t id;
    uint64_t hash;
  };
  // Equals every row whose hash the set cannot tell from this one.
  struct AnyId {
    uint64_t hash;
  };
  struct Hash {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    const RowMap* map;
    size_t operator()(uint32_t index) const { return HashOfId((*map)[index].id); }
    size_t operator()(const Key& key) const { return key.hash; }
    size_t operator()(AnyId key) const { return key.hash; }
  };
  struct Equal {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    const RowMap* map;
    bool operator()(uint32_t one, uint32_t other) const { return one == other; }
    bool operator()(uint32_t index, const Key& key) const { return (*map)[index].id == key.id; }
#ifdef NDEBUG
    bool operator()(uint32_t /*index*/, AnyId /*key*/) const { return true; }
#else
    // In debug builds, newer versions of Abseil check that equal keys have equal hashes.
    bool operator()(uint32_t index, AnyId key) const { return Hash{map}(index) == key.hash; }
#endif
  };

  uint32_t TakeRow();
  void GrowIfFull();

  size_t row_bytes_;
  uint32_t slab_bits_;  // a slab holds 2 to this power of rows
  uint32_t end_ = 0;
  std::vector<char*> slabs_;
  absl::flat_hash_set<uint32_t, Hash, Equal> indices_;
  std::vector<uint32_t> free_;
  SlabMemory& memory_;
};

}  // namespace weir
