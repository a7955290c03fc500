#pragma once

#include "common/protocol/row_payloads.h"
#include "worker/client/id_numbers.h"

namespace weir {

// Ids of one table. They may repeat.
struct TableIds {
  uint32_t table = 0;
  std::span<const int64_t> ids;
};

// Ids, and an array with a row for each: the values that a look-up gets, or their gradients.
struct IdsAndRows : TableIds {
  float* values = nullptr;
  size_t stride = 0;  // from the start of one row to the next, in values
};

// The gradients of a worker's present step, with one sum for each id.
class RowSums {
 public:
  // `tables` must outlive the sums.
  explicit RowSums(std::span<const TableSpec> tables) : specs_(tables), tables_(tables.size()) {}

  // `known` saves hashing the ids if it has only these. Once the sums exceed kMostRowBytes, further
  // gradients are ignored.
  void Add(const IdsAndRows& gradients, const IdNumbers& known);
  void Clear();

  // The size of its ids and values.
  size_t bytes() const { return bytes_; }
  bool finite() const;
  // Returns one message for each shard, or none if no table has had gradients. `rates` is by table.
  std::vector<RowGradients> Encode(std::span<const float> rates, int shards, bool bf16) const;

 private:
  struct Table {
    bool used = false;
    IdNumbers numbers;
    std::vector<float> sums;  // by number
  };

  std::span<const TableSpec> specs_;
  std::vector<Table> tables_;
  size_t bytes_ = 0;
};

}  // namespace weir
