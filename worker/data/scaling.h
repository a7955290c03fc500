#pragma once

#include <span>

#include "common/job/data_spec.h"
#include "worker/data/dataset.h"

namespace weir {

// The same bits on every machine. A column that never varies gets scale 1.
InputScaling FitScaling(const Dataset& data, Normalize normalize);

// Of the values that are not missing, or 0 if all are.
std::vector<float> ColumnMeans(const Dataset& data);

void ApplyScaling(const InputScaling& scaling, std::span<float> row);

}  // namespace weir
