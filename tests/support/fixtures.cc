#include "tests/support/fixtures.h"

#include <cstring>
#include <stdexcept>

#include "common/base/random.h"
#include "common/job/load.h"

namespace weir {
namespace {

constexpr int64_t kInputs = 24;

Dataset Clusters(int64_t rows, int64_t classes, uint64_t seed) {
  const std::vector<float> centres = RandomFloats(classes * kInputs, 99);
  std::vector<float> inputs = RandomFloats(rows * kInputs, seed, 1.5F);
  std::vector<float> labels;
  for (int64_t row = 0; row < rows; ++row) {
    labels.push_back(static_cast<float>(row % classes));
    for (int64_t i = 0; i < kInputs; ++i)
      inputs[row * kInputs + i] += centres[row % classes * kInputs + i];
  }
  return {FloatArray(inputs, kInputs), FloatArray(labels, 1)};
}

}  // namespace

void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(Reason(status));
}

Job SmallJob(const std::vector<std::string>& overrides) {
  return Must(ParseJob(R"(
model:
  layers: [dense: {units: 40, activation: relu}, dense: {units: 3}]
data:
  train: {inputs: unused, labels: unused}
  test: {inputs: unused, labels: unused}
training: {epochs: 2, batch_size: 8, optimizer: {lr: 0.05, momentum: 0.9}}
cluster: {servers: 2, workers: 4}
)",
                       "small.yaml", overrides));
}

JobData SmallData(const Job& job, int64_t rows) {
  JobData data{Clusters(rows, job.model.outputs(), 1), Clusters(300, job.model.outputs(), 2),
               DescribeModel(job.model, kInputs, {})};
  data.manifest.samples = rows;
  data.manifest.test_samples = data.test->rows();
  return data;
}

Array FloatArray(std::span<const float> values, int64_t width) {
  Array array{.type = ElementType::kF32, .rows = std::ssize(values) / width, .width = width};
  array.data.reset(static_cast<char*>(std::malloc(values.size_bytes())));
  std::memcpy(array.data.get(), values.data(), values.size_bytes());
  return array;
}

std::vector<float> RandomFloats(size_t count, uint64_t seed, float scale) {
  std::vector<float> values(count);
  const uint64_t key = RandomBits(seed, 0);
  for (size_t i = 0; i < count; ++i) values[i] = (2 * RandomUnit(key, i) - 1) * scale;
  return values;
}

}  // namespace weir
