#include "server/tables/slab_memory.h"

#include <sys/mman.h>

#include <new>
#include <utility>

#include "common/base/status.h"

namespace weir {

char* SlabMemory::Take(size_t bytes) {
  Require(bytes <= kMappingBytes, "a slab fits into a mapping");
  const absl::MutexLock lock(&mutex_);
  if (used_ + bytes > kMappingBytes) {
    void* mapping =
        mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    madvise(mapping, kMappingBytes, MADV_HUGEPAGE);
    mappings_.push_back(static_cast<char*>(mapping));
    used_ = 0;
  }
  return mappings_.back() + std::exchange(used_, used_ + bytes);
}

void SlabMemory::FreeAll() {
  const absl::MutexLock lock(&mutex_);
  for (char* mapping : std::exchange(mappings_, {})) munmap(mapping, kMappingBytes);
  used_ = kMappingBytes;
}

}  // namespace weir
