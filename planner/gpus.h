// The built-in table of GPUs and their peak figures.
#pragma once

#include <optional>

#include "planner/roofline.h"

namespace weir {

// Looks up a GPU by the name that a catalog gives it, such as a100-80gb or nvidia-tesla-t4.
StatusOr<DeviceSheet> FindGpu(std::string_view name);

// Looks up the GPU in a worker's description of its device, such as "cuda:0 (Tesla T4)", which
// contains the driver's name for it. If several names match, the longest is chosen.
std::optional<DeviceSheet> RecogniseGpu(std::string_view device);

// Whether a catalog's name is that of a card older than any for which this build has kernels. A
// build without the CUDA plug-in answers as one with CUDA 13 does.
bool LacksKernels(std::string_view name);

}  // namespace weir
