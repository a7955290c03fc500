// An embedding table: what describes it, where its rows live, and the values of a new row.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/base/names.h"
#include "common/base/random.h"
#include "common/base/status.h"

namespace weir {

enum class RowOptimizer : uint8_t { kSgd, kAdagrad, kRowwiseAdagrad, kAdam };
constexpr auto Names(RowOptimizer) { return NameList("sgd", "adagrad", "rowwise_adagrad", "adam"); }

inline constexpr size_t kMostTables = 1024;
inline constexpr int64_t kMostRowWidth = 65536;
inline constexpr int64_t kMostMinCount = 255;

// The start of a row, in a shard's memory, in messages and in files. The row's values follow, and
// then its optimizer's state, all as float32.
struct __attribute__((packed, aligned(4))) RowHead {
  int64_t id;
  int64_t stamp;  // the table's step that last changed the row; steps count from 1

  float* values() { return reinterpret_cast<float*>(this + 1); }
  const float* values() const { return reinterpret_cast<const float*>(this + 1); }
};

// How far one shard has come with one table.
struct TableMark {
  int64_t step = 0;   // the number of times that it has run the optimizer
  int64_t floor = 0;  // every row with a lower stamp has been evicted
  bool operator==(const TableMark&) const = default;
};

struct TableSpec {
  std::string name;
  int64_t width = 0;
  RowOptimizer optimizer = RowOptimizer::kSgd;
  double init_std = 0;
  uint64_t seed = 0;
  int64_t min_count = 1;
  int64_t max_rows = 0;  // 0 means no limit

  size_t state_floats() const;
  size_t row_bytes() const { return sizeof(RowHead) + sizeof(float) * (width + state_floats()); }
};

// A manifest's metadata has one key for each table, which is this prefix and the table's name.
inline constexpr std::string_view kTablePrefix = "table:";
using Metadata = std::map<std::string, std::string>;

void AddTable(const TableSpec& table, Metadata& metadata);
bool HasTables(const Metadata& metadata);
// Returns the tables in the order of their names. Messages name a table by its index here.
StatusOr<std::vector<TableSpec>> ReadTables(const Metadata& metadata);
// Describes the first table that only one of the two has, or that differs.
std::optional<std::string> FirstTableDifference(const Metadata& worker, const Metadata& registered,
                                                const char* source);

// The highest 12 bits of an id's hash are its partition, and partitions are dealt to the shards.
constexpr uint64_t HashOfId(int64_t id) { return RandomBits(0, static_cast<uint64_t>(id)); }
constexpr uint32_t ShardOfId(int64_t id, uint32_t shards) {
  return static_cast<uint32_t>(HashOfId(id) >> 52) % shards;
}

// Gives the values that a row has until it is first trained. They are nearly normal, and have the
// same bits on every machine.
class NewRows {
 public:
  explicit NewRows(const TableSpec& table);
  void Draw(int64_t id, std::span<float> values) const;

 private:
  uint64_t key_;
  float scale_;
};

}  // namespace weir
