// Simulates CUDA's memory. Device memory is one mapping that is inaccessible while host code runs.
// AddressSanitizer guards the gaps between allocations, and freed memory is not reused until every
// allocation has been freed.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "tests/cuda_host/harness.h"

namespace weir::cuda_host {
namespace {

constexpr size_t kDeviceBytes = size_t{1} << 30;
constexpr size_t kAlignment = 256;  // as cudaMalloc's
constexpr size_t kGapBytes = 4096;

using Allocations = std::map<const char*, size_t>;

struct Memory {
  char* base = static_cast<char*>(
      mmap(nullptr, kDeviceBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t used = 0;
  Allocations device;
  Allocations pinned;
};

Memory& TheMemory() {
  static Memory memory;
  return memory;
}

bool Holds(const Allocations& allocations, const void* begin, size_t bytes) {
  const char* first = static_cast<const char*>(begin);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return false;
  --found;
  return first + bytes <= found->first + found->second;
}

}  // namespace

void OpenDeviceMemory() { mprotect(TheMemory().base, kDeviceBytes, PROT_READ | PROT_WRITE); }
void CloseDeviceMemory() { mprotect(TheMemory().base, kDeviceBytes, PROT_NONE); }
bool OnDevice(const void* begin, size_t bytes) { return Holds(TheMemory().device, begin, bytes); }
bool IsPinned(const void* begin, size_t bytes) { return Holds(TheMemory().pinned, begin, bytes); }

}  // namespace weir::cuda_host

namespace host = weir::cuda_host;

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  ++host::TheCounts().allocations;
  host::Memory& all = host::TheMemory();
  if (all.device.empty()) all.used = 0;
  const size_t span = (bytes / host::kAlignment + 1) * host::kAlignment + 2 * host::kGapBytes;
  if (span > host::kDeviceBytes - all.used) return host::Result(cudaErrorMemoryAllocation);
  char* first = all.base + all.used + host::kGapBytes;
  ASAN_POISON_MEMORY_REGION(all.base + all.used, span);
  ASAN_UNPOISON_MEMORY_REGION(first, bytes);
  all.used += span;
  host::OpenDeviceMemory();
  std::memset(first, host::kPoison, bytes);
  host::CloseDeviceMemory();
  all.device[first] = bytes;
  *memory = first;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = host::kDeviceBytes;
  *free = *total - host::TheMemory().used;
  return cudaSuccess;
}

// Freeing waits for the device, as it does in CUDA.
cudaError_t cudaFree(void* memory) {
  cudaDeviceSynchronize();
  const auto freed = host::TheMemory().device.extract(static_cast<char*>(memory));
  if (!freed) return host::Result(cudaErrorInvalidValue);
  ASAN_POISON_MEMORY_REGION(memory, freed.mapped());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  ++host::TheCounts().allocations;
  if (posix_memalign(memory, host::kAlignment, bytes) != 0)
    return host::Result(cudaErrorMemoryAllocation);
  std::memset(*memory, host::kPoison, bytes);
  host::TheMemory().pinned[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  cudaDeviceSynchronize();
  if (host::TheMemory().pinned.erase(static_cast<char*>(memory)) == 0)
    return host::Result(cudaErrorInvalidValue);
  std::free(memory);
  return cudaSuccess;
}
