#pragma once

#include "common/base/status.h"
#include "worker/data/dataset.h"

namespace weir {

// Moves `fraction` of the rows out of `data` and returns them. With `classes`, each class
// contributes that fraction to within one row, and keeps at least one row. Otherwise the rows are
// sampled evenly over the range of the labels.
StatusOr<Dataset> SplitOff(Dataset& data, double fraction, bool classes, uint64_t seed);

}  // namespace weir
