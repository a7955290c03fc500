#pragma once

#include <string>

#include "common/base/status.h"
#include "worker/data/array.h"

namespace weir {

// Reads an IDX or NumPy .npy file, gzipped or not; the content decides, not the name. Every value
// of the result is finite as a float32. Failures are bad input and begin with the path.
StatusOr<Array> ReadArrayFile(const std::string& path);

}  // namespace weir
