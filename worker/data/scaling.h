#pragma once

#include <span>

#include "common/job/job.h"
#include "common/model/model_file.h"
#include "worker/data/array.h"

namespace weir {

// The same bits on every machine. A column that never varies gets scale 1.
InputScaling FitScaling(const Array& inputs, Normalize normalize);

void ApplyScaling(const InputScaling& scaling, std::span<float> row);

}  // namespace weir
