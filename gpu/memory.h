// Allocates GPU memory, and pinned host memory that kernels can access directly.
#pragma once

#include <memory>
#include <memory_resource>

#include "common/base/status.h"

namespace weir {

// With unified addressing, kernels access pinned memory through the same pointer as the host.
enum class Place : uint8_t { kDevice, kPinned };

// Allocates memory without zeroing it. A failure says how much was asked for, and leaves no error
// for cudaGetLastError.
StatusOr<std::shared_ptr<void>> AllocateAt(Place place, size_t bytes);

// Returns an allocator of pinned memory, which throws std::bad_alloc if it fails.
std::pmr::memory_resource* PinnedResource();

}  // namespace weir
