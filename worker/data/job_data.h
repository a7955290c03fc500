#pragma once

#include "common/job/job.h"
#include "common/params/blocks/manifest.h"
#include "worker/data/dataset.h"

namespace weir {

// The data of a job with a built-in model, and the manifest that describes the model and the data.
// The scaling is fitted on the training rows, or taken from model.init_from.
struct JobData {
  Dataset train;
  std::optional<Dataset> test;
  Manifest manifest;
  std::optional<Dataset> validation;
  Schema schema;
  std::vector<std::vector<float>> first_weights;  // by tensor; empty without model.init_from
  std::vector<std::string> notes;
};

// Reads all of the job's data files, through the cache, and checks them against its model.
StatusOr<JobData> LoadJobData(const Job& job);

}  // namespace weir
