#pragma once

#include "planner/options.h"
#include "planner/sizes.h"
#include "worker/data/job_data.h"

namespace weir {

// From --description or --parameters if one is given, and else from the job and its data.
// `known_parameters`, unless 0, stands in for a script that has neither.
StatusOr<ModelSummary> LoadModelSummary(const Job& job, const ModelOptions& options,
                                        int64_t known_parameters = 0);

// A manifest without samples, from model.inputs.
StatusOr<Manifest> DescribeWithoutData(const Job& job);

size_t DataBytes(const Job& job, const JobData& data);

// Whether a built-in job has data to read, rather than only model.inputs.
bool HasData(const Job& job);

}  // namespace weir
