#include "tests/support/fixtures.h"

#include "common/job/load.h"

namespace weir {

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

JobData SmallData(const Job& job, int64_t rows) { return GenerateData(job, 24, rows); }

}  // namespace weir
