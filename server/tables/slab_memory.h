#pragma once

#include <absl/synchronization/mutex.h>

#include <cstddef>
#include <vector>

namespace weir {

// The memory for all rows of one store. It is in large pages, because with small ones nearly every
// look-up would also miss the TLB. Slabs lie end to end, so only the last page is partly unused.
class SlabMemory {
 public:
  SlabMemory() = default;
  SlabMemory(const SlabMemory&) = delete;
  ~SlabMemory() { FreeAll(); }

  // Any thread may call this. It throws std::bad_alloc if the system refuses.
  char* Take(size_t bytes);
  void FreeAll();

 private:
  static constexpr size_t kMappingBytes = size_t{64} << 20;

  absl::Mutex mutex_;
  std::vector<char*> mappings_;
  size_t used_ = kMappingBytes;  // of the last mapping
};

}  // namespace weir
