#include "worker/data/dataset.h"

#include <cmath>

#include "worker/data/scaling.h"

namespace weir {

void Dataset::ReadInputs(int64_t row, int64_t first_column, std::span<float> out) const {
  inputs.ReadPart(ArrayRow(row), first_column, out);
  if (fill.empty()) return;
  for (size_t c = 0; c < out.size(); ++c)
    out[c] = std::isnan(out[c]) ? fill[first_column + c] : out[c];
}

Batch Dataset::MakeBatch(int64_t rows, std::pmr::memory_resource* memory) const {
  Batch batch{0, std::pmr::vector<float>(memory), std::pmr::vector<float>(memory)};
  batch.inputs.reserve(rows * inputs.width);
  batch.targets.reserve(rows * target_width());
  return batch;
}

void Dataset::Gather(int64_t count, const std::function<int64_t(int64_t)>& row_at,
                     Batch& batch) const {
  batch.rows = count;
  batch.inputs.resize(count * inputs.width);
  batch.targets.resize(count * target_width());
  if (inputs.MayBeOnDisk()) {
    for (int64_t i = 0; i < count; ++i) inputs.Prefetch(ArrayRow(row_at(i)));
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = row_at(i);
    const std::span values = std::span(batch.inputs).subspan(i * inputs.width, inputs.width);
    ReadInputs(row, 0, values);
    ApplyScaling(scaling, values);
    if (labels) labels->ReadRow(ArrayRow(row), &batch.targets[i * labels->width]);
  }
  if (reconstructs) std::ranges::copy(batch.inputs, batch.targets.begin());
}

}  // namespace weir
