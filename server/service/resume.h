// What an earlier run has left in `output`.
#pragma once

#include "common/checkpoint/shelf.h"
#include "server/core/founder.h"

namespace weir {

// All but the shelf. Without `restart`, fails as bad input if the job would overwrite a finished
// job or another model. Reads no weights.
StatusOr<Past> ReadPast(const Job& job, bool restart);

// Writes the model that a checkpoint holds.
Status WriteModelOf(const CheckpointReader& checkpoint, const std::string& path);

}  // namespace weir
