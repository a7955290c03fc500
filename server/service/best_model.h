// Reads and writes the metadata of best.safetensors, which names the run and gives its scores.
#pragma once

#include "server/control/run_bootstrap.h"

namespace weir {

// Returns the manifest with that metadata added.
Manifest DescribeBest(Manifest manifest, const KeptModel& best);

// Returns nothing if there is no such file, or it cannot be read.
std::optional<KeptModel> ReadBest(const std::string& path);

}  // namespace weir
