#include "selftest/generated_data.h"

#include "common/base/random.h"
#include "common/params/model_file.h"

namespace weir {
namespace {

Dataset Clusters(int64_t rows, int64_t width, int64_t classes, uint64_t seed) {
  const std::vector<float> centres = RandomFloats(classes * width, 99);
  std::vector<float> inputs = RandomFloats(rows * width, seed, 1.5F);
  std::vector<float> labels;
  for (int64_t row = 0; row < rows; ++row) {
    labels.push_back(static_cast<float>(row % classes));
    for (int64_t i = 0; i < width; ++i)
      inputs[row * width + i] += centres[row % classes * width + i];
  }
  return {FloatArray(inputs, width), FloatArray(labels, 1)};
}

}  // namespace

std::vector<float> RandomFloats(size_t count, uint64_t seed, float scale) {
  std::vector<float> values(count);
  const uint64_t key = RandomBits(seed, 0);
  for (size_t i = 0; i < count; ++i) values[i] = (2 * RandomUnit(key, i) - 1) * scale;
  return values;
}

JobData GenerateData(const Job& job, int64_t inputs, int64_t rows) {
  const int64_t classes = job.model.outputs();
  JobData data{Clusters(rows, inputs, classes, 1), Clusters(300, inputs, classes, 2),
               DescribeModel(job.model, {inputs})};
  data.manifest.samples = rows;
  data.manifest.test_samples = data.test->rows();
  return data;
}

}  // namespace weir
