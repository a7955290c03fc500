#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <memory>

#include "common/protocol/row_payloads.h"
#include "server/tables/id_counter.h"
#include "server/tables/row_map.h"
#include "server/tables/row_optimizer.h"

namespace weir {

// One push's gradients for the rows of one table.
struct TableGradients {
  std::span<const int64_t> ids;
  const float* values = nullptr;
  float share = 0;
};

// A row's place in a table.
struct RowPlace {
  uint32_t map = 0;
  uint32_t index = 0;
  auto operator<=>(const RowPlace&) const = default;  // NOLINT(modernize-use-nullptr)
};

// One shard's rows of one table. They are spread over several maps, so that threads can change
// different maps at the same time, and so that no map's growth stops the shard for long. More maps
// would slow the look-ups of small tables, because each map takes cache lines of its own.
class RowTable {
 public:
  static constexpr uint32_t kMaps = 16;
  // Is called with a row just before it is changed or removed.
  using BeforeChange = absl::FunctionRef<void(RowPlace place, const RowHead& row)>;

  // The part of one step that one thread does: all ids whose map is `group` modulo `groups`.
  struct Work {
    std::span<const TableGradients> gradients;  // added in this order
    float rate = 0;
    bool may_grow = true;  // if false, a new row is made only in the place of an evicted one
    uint32_t group = 0;
    uint32_t groups = 1;

    // These are the results.
    std::vector<const RowHead*> changed;
    int64_t refusals = 0;
    bool finite = true;
  };
  // Memory that one thread reuses.
  struct Scratch {
    absl::flat_hash_map<int64_t, uint32_t> positions;
    std::vector<int64_t> ids;
    std::vector<uint32_t> pushes;  // how many have each id
    std::vector<float> sums;
  };

  // `memory` must outlive the table.
  RowTable(const TableSpec& spec, SlabMemory& memory);

  // Writes each id's values to `out`. An id without a row gets those of a new row.
  void Read(std::span<const int64_t> ids, bool bf16, char* out, Scratch& scratch) const;

  // Call BeginStep, and then Train once for each group.
  void BeginStep() { ++mark_.step; }
  void Train(Work& work, Scratch& scratch, BeforeChange before_change);

  // Evicts the rows that were trained longest ago, until about 15/16 of `most` remain. It does
  // nothing unless there are more than `most`. Returns how many it has evicted.
  int64_t EvictBeyond(int64_t most, BeforeChange before_change);

  // These take over another store's rows, and then its mark. Put fails for an impossible stamp.
  Status Put(const TableRows& rows);
  void Reach(const TableMark& mark);

  const TableSpec& spec() const { return spec_; }
  const TableMark& mark() const { return mark_; }
  const RowMap& map(uint32_t index) const { return *maps_[index]; }
  int64_t rows() const;
  int64_t bytes() const;

 private:
  // A shard's ids differ in these bits whatever the number of shards, and a map does not use them.
  static uint32_t MapOf(uint64_t hash) { return hash >> 46 & (kMaps - 1); }

  // Rows are found this many at a time, so that they are still in the cache when they are used.
  static constexpr size_t kIdsAtOnce = 128;
  struct Found {
    uint64_t hash;
    uint32_t index;  // in its map
    RowHead* row;    // null if the id has none
  };
  using FoundRows = std::array<Found, kIdsAtOnce>;

  // Finds the first kIdsAtOnce ids, and starts to load their values. With `changes` it also loads
  // their state, and the memory for new rows.
  void FindSome(std::span<const int64_t> ids, bool changes, FoundRows& found) const;
  void Sum(const Work& work, Scratch& scratch) const;
  bool Admits(uint64_t hash, uint32_t pushes, Work& work);
  int64_t FloorToKeep(int64_t kept) const;
  void RemoveBelow(int64_t floor, BeforeChange before_change);

  TableSpec spec_;
  NewRows new_rows_;
  TableMark mark_;
  std::vector<std::unique_ptr<RowMap>> maps_;
  std::vector<IdCounter> counters_;  // by map
};

}  // namespace weir
