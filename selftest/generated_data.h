// Generates data from a seed, for checks that need no files.
#pragma once

#include <vector>

#include "worker/data/job_data.h"

namespace weir {

// Returns values that are uniform between -scale and scale.
std::vector<float> RandomFloats(size_t count, uint64_t seed, float scale = 1);

// Returns `rows` training points that are scattered around one centre for each of the model's
// classes, and 300 test points.
JobData GenerateData(const Job& job, int64_t inputs, int64_t rows);

}  // namespace weir
