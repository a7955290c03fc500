#include "gpu/memory.h"

#include <cuda_runtime_api.h>

#include <algorithm>

#include "common/base/text.h"

namespace weir {
namespace {

std::string Human(size_t bytes) { return HumanBytes(static_cast<double>(bytes)); }

Status OutOfGpuMemory(size_t bytes) {
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  return Failed("out of GPU memory: {} more is needed, and {} of {} is free", Human(bytes),
                Human(free), Human(total));
}

class Pinned final : public std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t /*alignment*/) override {
    void* memory = nullptr;
    if (cudaHostAlloc(&memory, std::max<size_t>(bytes, 1), cudaHostAllocMapped) != cudaSuccess)
      throw std::bad_alloc();
    return memory;
  }
  void do_deallocate(void* memory, size_t /*bytes*/, size_t /*alignment*/) override {
    cudaFreeHost(memory);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

StatusOr<std::shared_ptr<void>> AllocateAt(Place place, size_t bytes) {
  const bool pinned = place == Place::kPinned;
  void* memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  const cudaError_t error =
      pinned ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) : cudaMalloc(&memory, bytes);
  if (error == cudaSuccess) return std::shared_ptr<void>(memory, pinned ? cudaFreeHost : cudaFree);
  // Clear the error, so that a later wait does not report it again.
  cudaGetLastError();
  if (!pinned && error == cudaErrorMemoryAllocation) return OutOfGpuMemory(bytes);
  return Failed("cannot allocate {} of {} memory: {}", Human(bytes), pinned ? "pinned" : "GPU",
                cudaGetErrorString(error));
}

std::pmr::memory_resource* PinnedResource() {
  static Pinned resource;
  return &resource;
}

}  // namespace weir
