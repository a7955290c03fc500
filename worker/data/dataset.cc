#include "worker/data/dataset.h"

#include <cmath>

#include "worker/data/scaling.h"

namespace weir {

// A text column is encoded here and not when it is read, so that it takes one value's memory.
void Dataset::ReadEncoded(int64_t row, int64_t first_column, std::span<float> out) const {
  if (encoding.empty()) return inputs.ReadPart(ArrayRow(row), first_column, out);
  std::vector<float> cells(inputs.width);
  inputs.ReadRow(ArrayRow(row), cells.data());
  std::ranges::fill(out, 0.0F);
  const auto set = [&](int64_t input, float value) {
    if (input >= first_column && input - first_column < std::ssize(out))
      out[input - first_column] = value;
  };
  for (size_t c = 0; c < cells.size(); ++c) {
    const ColumnEncoding& column = encoding[c];
    if (column.categories == 0) {
      set(column.first, cells[c]);
    } else if (std::isnan(cells[c])) {
      for (int64_t i = 0; i < column.categories; ++i) set(column.first + i, NAN);
    } else if (const int category = column.category_of[static_cast<size_t>(cells[c])];
               category >= 0) {
      set(column.first + category, 1);
    }
  }
}

void Dataset::ReadInputs(int64_t row, int64_t first_column, std::span<float> out) const {
  ReadEncoded(row, first_column, out);
  if (fill.empty()) return;
  for (size_t c = 0; c < out.size(); ++c)
    out[c] = std::isnan(out[c]) ? fill[first_column + c] : out[c];
}

Batch Dataset::MakeBatch(int64_t rows, std::pmr::memory_resource* memory) const {
  Batch batch{0, std::pmr::vector<float>(memory), std::pmr::vector<float>(memory)};
  batch.inputs.reserve(rows * width());
  batch.targets.reserve(rows * target_width());
  return batch;
}

void Dataset::Gather(int64_t count, const std::function<int64_t(int64_t)>& row_at,
                     Batch& batch) const {
  batch.rows = count;
  batch.inputs.resize(count * width());
  batch.targets.resize(count * target_width());
  if (inputs.MayBeOnDisk()) {
    for (int64_t i = 0; i < count; ++i) inputs.Prefetch(ArrayRow(row_at(i)));
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = row_at(i);
    const std::span values = std::span(batch.inputs).subspan(i * width(), width());
    ReadInputs(row, 0, values);
    ApplyScaling(scaling, values);
    if (labels) labels->ReadRow(ArrayRow(row), &batch.targets[i * labels->width]);
  }
  if (reconstructs) std::ranges::copy(batch.inputs, batch.targets.begin());
}

}  // namespace weir
