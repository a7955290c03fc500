// Writes a checkpoint's tables as safetensors files. docs/tables.md describes them.
#pragma once

#include "common/checkpoint/format.h"

namespace weir {

// Writes `folder`/NAME-NUMBER.safetensors for each table, and removes other files with such names.
// It holds one file in memory at a time. `distinct` says that the checkpoint has no id twice;
// otherwise it also holds the ids of one table.
Status ExportTables(const CheckpointReader& checkpoint, const std::string& folder, bool distinct);

}  // namespace weir
