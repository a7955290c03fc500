#pragma once

#include <absl/container/flat_hash_set.h>

#include <bit>
#include <memory>
#include <vector>

#include "common/params/tables/table_spec.h"

namespace weir {

// Rows by id. They lie in slabs that never move, and a hash set holds only their indices, because a
// row has its own id. That takes 6 to 12 bytes a row.
class RowMap {
 public:
  static constexpr uint32_t kAbsent = ~uint32_t{0};

  explicit RowMap(size_t row_bytes) : row_bytes_(row_bytes), indices_(0, Hash{this}, Equal{this}) {}
  RowMap(const RowMap&) = delete;

  // Each `hash` is HashOfId(id). Call Prefetch some ids before Find.
  void Prefetch(int64_t id, uint64_t hash) const { indices_.prefetch(Key{id, hash}); }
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
  // Slab k holds 16 x 2^k rows.
  RowHead& operator[](uint32_t index) const {
    const uint64_t shifted = uint64_t{index} + kFirstSlabRows;
    const size_t slab = std::bit_width(shifted / kFirstSlabRows) - 1;
    return *reinterpret_cast<RowHead*>(slabs_[slab].get() +
                                       (shifted - (kFirstSlabRows << slab)) * row_bytes_);
  }

  size_t size() const { return indices_.size(); }
  bool has_free_row() const { return !free_.empty(); }
  // The memory in use. The part of a slab that has never had a row takes none.
  size_t bytes() const;

 private:
  static constexpr uint64_t kFirstSlabRows = 16;

  struct Key {
    int64_t id;
    uint64_t hash;
  };
  struct Hash {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    const RowMap* map;
    size_t operator()(uint32_t index) const { return HashOfId((*map)[index].id); }
    size_t operator()(const Key& key) const { return key.hash; }
  };
  struct Equal {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    const RowMap* map;
    bool operator()(uint32_t one, uint32_t other) const { return one == other; }
    bool operator()(uint32_t index, const Key& key) const { return (*map)[index].id == key.id; }
  };

  uint32_t TakeRow();

  size_t row_bytes_;
  std::vector<std::unique_ptr<char[]>> slabs_;  // NOLINT(modernize-avoid-c-arrays)
  uint32_t end_ = 0;
  std::vector<uint32_t> free_;
  absl::flat_hash_set<uint32_t, Hash, Equal> indices_;
};

}  // namespace weir
