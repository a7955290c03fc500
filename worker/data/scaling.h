#pragma once

#include <span>

#include "common/job/data_spec.h"
#include "worker/data/dataset.h"

namespace weir {

// Computes the shift and the scale for `normalize`. The result has the same bits on every machine.
// A constant column gets the scale 1, except that with kMaxAbs only a column of zeros does.
InputScaling FitScaling(const Dataset& data, Normalize normalize);

// Returns the mean of each column, ignoring missing values. It is 0 if all values are missing.
std::vector<float> ColumnMeans(const Dataset& data);

void ApplyScaling(const InputScaling& scaling, std::span<float> row);

}  // namespace weir
