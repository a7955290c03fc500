// Samples that have been checked against a model.
#pragma once

#include <memory_resource>
#include <optional>
#include <vector>

#include "common/blocks/manifest.h"
#include "common/job/job.h"
#include "common/model/model_file.h"
#include "worker/data/array.h"

namespace weir {

// Scaled inputs and their targets, row by row, on the host.
struct Batch {
  int64_t rows = 0;
  std::pmr::vector<float> inputs;
  std::pmr::vector<float> targets;
};

struct Dataset {
  Array inputs;
  std::optional<Array> labels;
  InputScaling scaling;

  int64_t rows() const { return inputs.rows; }

  // An empty batch in `memory`, which holds up to `rows` without allocating again.
  Batch MakeBatch(int64_t rows, std::pmr::memory_resource* memory) const;

  // Makes `batch` hold `count` rows, the i-th being row `row_at(i)`.
  void Gather(int64_t count, const std::function<int64_t(int64_t)>& row_at, Batch& batch) const;
};

// `width` is the number of inputs that the model has, if it is known.
StatusOr<Dataset> LoadDataset(const DataFiles& files, const ModelSpec& model,
                              std::optional<int64_t> width);

// A job's data, with the scaling fitted on the training rows, and the manifest that follows.
struct JobData {
  Dataset train;
  std::optional<Dataset> test;
  Manifest manifest;
};
StatusOr<JobData> LoadJobData(const Job& job);

}  // namespace weir
