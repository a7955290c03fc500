// IDX and NumPy .npy files.
#pragma once

#include "worker/io/input_file.h"
#include "worker/io/raw_data.h"
#include "worker/io/spool.h"

namespace weir {

// By a file's first bytes.
bool IsArrayFile(std::string_view start);

// Adds the file's rows to the spool, and counts them in the sheet. Every value is finite as a
// float32, or a NaN if that is allowed.
Status AppendArrayFile(InputFile& input, bool allow_missing, Spool& spool, RawData& raw);

}  // namespace weir
