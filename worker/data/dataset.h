// Samples that have been checked against a model.
#pragma once

#include <functional>
#include <memory_resource>
#include <optional>
#include <vector>

#include "common/job/schema.h"
#include "worker/io/array.h"

namespace weir {

// Scaled inputs and their targets, row by row, on the host.
struct Batch {
  int64_t rows = 0;
  std::pmr::vector<float> inputs;
  std::pmr::vector<float> targets;
};

// Copies share the arrays.
struct Dataset {
  Array inputs;
  std::optional<Array> labels;
  InputScaling scaling;
  bool reconstructs = false;                   // the targets are the scaled inputs
  std::vector<float> fill;                     // for a NaN in each column; empty if there is none
  std::optional<std::vector<int64_t>> subset;  // the arrays' rows that count, in order

  int64_t rows() const { return subset ? std::ssize(*subset) : inputs.rows; }
  int64_t ArrayRow(int64_t row) const { return subset ? (*subset)[row] : row; }
  int64_t target_width() const { return reconstructs ? inputs.width : labels ? labels->width : 0; }

  // Filled in, and not scaled.
  void ReadInputs(int64_t row, int64_t first_column, std::span<float> out) const;

  // An empty batch in `memory`, which holds up to `rows` without allocating again.
  Batch MakeBatch(int64_t rows, std::pmr::memory_resource* memory) const;

  // Makes `batch` hold `count` rows, the i-th being row `row_at(i)`.
  void Gather(int64_t count, const std::function<int64_t(int64_t)>& row_at, Batch& batch) const;
};

}  // namespace weir
