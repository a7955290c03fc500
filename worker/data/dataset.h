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

// How one column of a table with text becomes inputs of the model.
struct ColumnEncoding {
  int64_t first = 0;       // its first input
  int64_t categories = 0;  // its number of inputs if it is text, and otherwise 0
  // For each of the file's words, the category, or -1 if the model does not know it.
  std::vector<int> category_of;
};

// Inputs and labels, with the scaling to apply to them. Copies share the underlying arrays.
struct Dataset {
  Array inputs;
  std::optional<Array> labels;
  InputScaling scaling;
  bool reconstructs = false;  // whether the targets are the scaled inputs
  // One entry for each column of `inputs`, or none if no column is text.
  std::vector<ColumnEncoding> encoding;
  // The value that replaces a NaN, for each input. It is empty if nothing is replaced.
  std::vector<float> fill;
  // The rows of the arrays that belong to this dataset, in ascending order. If unset, all do.
  std::optional<std::vector<int64_t>> subset;

  int64_t rows() const { return subset ? std::ssize(*subset) : inputs.rows; }
  int64_t ArrayRow(int64_t row) const { return subset ? (*subset)[row] : row; }
  // The number of the model's inputs.
  int64_t width() const {
    return encoding.empty()
               ? inputs.width
               : encoding.back().first + std::max<int64_t>(encoding.back().categories, 1);
  }
  int64_t target_width() const { return reconstructs ? width() : labels ? labels->width : 0; }

  // Reads a part of a row, with text encoded and without scaling. ReadInputs also fills in missing
  // values.
  void ReadEncoded(int64_t row, int64_t first_column, std::span<float> out) const;
  void ReadInputs(int64_t row, int64_t first_column, std::span<float> out) const;

  // Returns an empty batch in `memory`, which can hold up to `rows` without allocating again.
  Batch MakeBatch(int64_t rows, std::pmr::memory_resource* memory) const;

  // Makes `batch` hold `count` rows, the i-th being row `row_at(i)`.
  void Gather(int64_t count, const std::function<int64_t(int64_t)>& row_at, Batch& batch) const;
};

}  // namespace weir
