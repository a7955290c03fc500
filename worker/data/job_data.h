#pragma once

#include "common/job/job.h"
#include "common/params/blocks/manifest.h"
#include "worker/data/dataset.h"

namespace weir {

// A job's data, with the scaling fitted on the training rows, and the manifest that follows.
struct JobData {
  Dataset train;
  std::optional<Dataset> test;
  Manifest manifest;
  std::optional<Dataset> validation;
  Schema schema;
  std::vector<std::vector<float>> first_weights;  // of model.init_from, by tensor
  std::vector<std::string> notes;
};

StatusOr<JobData> LoadJobData(const Job& job);

}  // namespace weir
