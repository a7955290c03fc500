// Seeded data, for checks that need no files.
#pragma once

#include <vector>

#include "worker/data/job_data.h"

namespace weir {

// Uniform between -scale and scale.
std::vector<float> RandomFloats(size_t count, uint64_t seed, float scale = 1);

// Points around one centre for each of the model's classes, with 300 more to test on.
JobData GenerateData(const Job& job, int64_t inputs, int64_t rows);

}  // namespace weir
