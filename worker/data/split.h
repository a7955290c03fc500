#pragma once

#include "common/base/status.h"
#include "worker/data/dataset.h"

namespace weir {

// Moves `fraction` of the rows out of `data` and returns them. Each class gives its share, to
// within a row, and keeps at least one; other labels are sampled evenly over their range.
StatusOr<Dataset> SplitOff(Dataset& data, double fraction, bool classes, uint64_t seed);

}  // namespace weir
