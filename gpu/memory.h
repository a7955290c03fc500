// A GPU's own memory, and host memory that it reaches directly.
#pragma once

#include <memory>
#include <memory_resource>

#include "common/base/status.h"

namespace weir {

// With unified addressing, kernels reach pinned memory by the host's pointer.
enum class Place : uint8_t { kDevice, kPinned };

// Not zeroed. A failure says how much the process needs, and leaves no CUDA error behind.
StatusOr<std::shared_ptr<void>> AllocateAt(Place place, size_t bytes);

std::pmr::memory_resource* PinnedResource();

}  // namespace weir
