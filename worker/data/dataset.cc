#include "worker/data/dataset.h"

#include <xxhash.h>

#include <cmath>

#include "worker/data/array_file.h"
#include "worker/data/scaling.h"

namespace weir {
namespace {

Status CheckLabels(const Array& labels, const Array& inputs, const ModelSpec& model) {
  if (labels.rows != inputs.rows) {
    return Invalid("{} labels for the {} rows of {}", labels.rows, inputs.rows, inputs.path);
  }
  const int64_t outputs = model.outputs();
  if (model.loss == Loss::kMeanSquaredError) {
    if (labels.width == outputs) return OkStatus();
    return Invalid("{} values a row, but mse needs one for each of the last layer's {} units",
                   labels.width, outputs);
  }
  if (labels.width != 1)
    return Invalid("{} values a row, but cross_entropy needs one class number", labels.width);
  for (int64_t row = 0; row < labels.rows; ++row) {
    float label = 0;
    labels.ReadRow(row, &label);
    if (label >= 0 && label < static_cast<float>(outputs) && label == std::floor(label)) continue;
    return Invalid(
        "row {} (counted from 0) has label {}, but the last layer's {} units make classes 0 to {}",
        row, label, outputs, outputs - 1);
  }
  return OkStatus();
}

uint64_t Digest(const Dataset& data, uint64_t seed) {
  for (const Array* array : {&data.inputs, &*data.labels}) {
    seed = XXH3_64bits_withSeed(array->data.get(), array->bytes(),
                                seed + static_cast<uint64_t>(array->type));
  }
  return seed;
}

}  // namespace

Batch Dataset::MakeBatch(int64_t rows, std::pmr::memory_resource* memory) const {
  Batch batch{0, std::pmr::vector<float>(memory), std::pmr::vector<float>(memory)};
  batch.inputs.reserve(rows * inputs.width);
  batch.targets.reserve(labels ? rows * labels->width : 0);
  return batch;
}

void Dataset::Gather(int64_t count, const std::function<int64_t(int64_t)>& row_at,
                     Batch& batch) const {
  batch.rows = count;
  batch.inputs.resize(count * inputs.width);
  batch.targets.resize(labels ? count * labels->width : 0);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = row_at(i);
    const std::span values = std::span(batch.inputs).subspan(i * inputs.width, inputs.width);
    inputs.ReadRow(row, values.data());
    ApplyScaling(scaling, values);
    if (labels) labels->ReadRow(row, &batch.targets[i * labels->width]);
  }
}

StatusOr<Dataset> LoadDataset(const DataFiles& files, const ModelSpec& model,
                              std::optional<int64_t> width) {
  Dataset data;
  WEIR_ASSIGN(data.inputs, ReadArrayFile(files.inputs));
  if (width && data.inputs.width != *width) {
    return Invalid("{}: {} values a row, but the model has {} inputs", files.inputs,
                   data.inputs.width, *width);
  }
  if (files.labels.empty()) return data;
  WEIR_ASSIGN(data.labels, ReadArrayFile(files.labels));
  WEIR_TRY(Within(files.labels, CheckLabels(*data.labels, data.inputs, model)));
  return data;
}

StatusOr<JobData> LoadJobData(const Job& job) {
  JobData data;
  WEIR_ASSIGN(data.train, LoadDataset(job.data.train, job.model, std::nullopt));
  data.train.scaling = FitScaling(data.train.inputs, job.data.normalize);
  data.manifest = DescribeModel(job.model, data.train.inputs.width, data.train.scaling);
  data.manifest.samples = data.train.rows();
  data.manifest.data_digest = Digest(data.train, 0);
  if (job.data.test) {
    WEIR_ASSIGN(data.test, LoadDataset(*job.data.test, job.model, data.train.inputs.width));
    data.test->scaling = data.train.scaling;
    data.manifest.test_samples = data.test->rows();
    data.manifest.data_digest = Digest(*data.test, data.manifest.data_digest);
  }
  WEIR_TRY(Validate(data.manifest));
  return data;
}

}  // namespace weir
