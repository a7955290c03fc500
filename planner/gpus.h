#pragma once

#include <optional>

#include "planner/roofline.h"

namespace weir {

// By a catalog's name for it, such as a100-80gb or nvidia-tesla-t4.
StatusOr<DeviceSheet> FindGpu(std::string_view name);

// By a worker's description of its device, which has the driver's name for it.
std::optional<DeviceSheet> RecogniseGpu(std::string_view device);

}  // namespace weir
