#pragma once

#include "worker/io/raw_data.h"

namespace weir {

// Whether the path exists, or the pattern matches anything.
bool NamesAFile(const std::string& pattern);

// Reads the files that `pattern` names, one after another: tables, or IDX and .npy arrays. The
// content decides, not the name. Failures begin with a path.
StatusOr<RawData> ReadRawData(const std::string& pattern, const Selection& selection,
                              const CacheSpec& cache);

}  // namespace weir
