#pragma once

#include "worker/io/raw_data.h"

namespace weir {

// Whether the path exists, or the pattern matches anything.
bool NamesAFile(const std::string& pattern);

// Reads the files that match `pattern` and concatenates their rows. They are either all tables or
// all IDX and .npy arrays, which is detected from the content and not from the name. A pattern
// may end in ".npz:NAME", for one array of an archive. An error message begins with a path.
StatusOr<RawData> ReadRawData(const std::string& pattern, const Selection& selection,
                              const CacheSpec& cache);

}  // namespace weir
