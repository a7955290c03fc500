// Reads IDX and NumPy .npy files.
#pragma once

#include "worker/io/input_file.h"
#include "worker/io/raw_data.h"
#include "worker/io/spool.h"

namespace weir {

// Whether a file that begins with these bytes is in one of the two formats.
bool IsArrayFile(std::string_view start);

// Appends the file's rows to the spool, and counts them in `raw`. Fails unless every value is
// finite as a float32 or, with `allow_missing`, is a NaN. An array of strings is read as
// class labels, in the way that a table's are.
Status AppendArrayFile(const std::string& path, InputFile& input, const Selection& selection,
                       Spool& spool, RawData& raw);

}  // namespace weir
