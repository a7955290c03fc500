// Finds the sizes of a job's model and data without training it.
#pragma once

#include "planner/options.h"
#include "planner/sizes.h"
#include "worker/data/job_data.h"

namespace weir {

// Summarises the model from `options` if one of them is set, and otherwise from the job, whose data
// it loads if there is any. For a script without either option, it uses `known_parameters` as the
// number of weights, and fails if that is 0.
StatusOr<ModelSummary> LoadModelSummary(const Job& job, const ModelOptions& options,
                                        int64_t known_parameters = 0);

// Returns the manifest of a built-in model, using model.inputs in place of data. It has no samples.
StatusOr<Manifest> DescribeWithoutData(const Job& job);

// Returns the size of a worker's training, validation and test data.
size_t DataBytes(const Job& job, const JobData& data);

// Whether a built-in job has data to read, rather than only model.inputs.
bool HasData(const Job& job);

}  // namespace weir
