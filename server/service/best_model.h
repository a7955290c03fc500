// best.safetensors: a model file whose metadata also says which run it is of, and how it scored.
#pragma once

#include "server/control/run_bootstrap.h"

namespace weir {

// The manifest with which to write it.
Manifest DescribeBest(Manifest manifest, const KeptModel& best);

// Empty if there is no such file, or it cannot be read.
std::optional<KeptModel> ReadBest(const std::string& path);

}  // namespace weir
