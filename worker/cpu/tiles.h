// Divides the work of the CPU's layers into tiles. The tiles do not depend on the number of
// threads.
#pragma once

#include <algorithm>
#include <new>
#include <utility>
#include <vector>

#include "common/base/thread_pool.h"

// From <omp.h>, which clang-tidy cannot parse in GCC's version.
extern "C" void omp_set_num_threads(int);  // NOLINT(readability-identifier-naming)

namespace weir {

inline constexpr int64_t kTileSide = 128;        // rows or columns in a tile of a matrix product
inline constexpr int64_t kTileValues = 32768;    // values in a tile of an element-wise loop
inline constexpr int64_t kCacheLineFloats = 16;  // floats in a cache line

// Calls work(first, count, thread) in parallel for ranges of `tile` items that cover `total`. A
// last range of less than a quarter of that is merged with the one before it, because thin products
// are slow.
inline void ForTiles(ThreadPool& pool, int64_t total, int64_t tile,
                     absl::FunctionRef<void(int64_t, int64_t, size_t)> work) {
  const int64_t tiles = std::max<int64_t>((total + tile * 3 / 4) / tile, 1);
  pool.ForEach(tiles, [&](size_t index, size_t thread) {
    const int64_t first = static_cast<int64_t>(index) * tile;
    work(first, std::cmp_equal(index + 1, tiles) ? total - first : tile, thread);
  });
}

// Stops oneDNN from starting its own threads, since the pool already divides the work.
inline void KeepOneDnnOnThisThread() { omp_set_num_threads(1); }

template <typename T>
struct LineAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)
  static constexpr std::align_val_t kAlignment{kCacheLineFloats * sizeof(float)};
  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T), kAlignment)); }
  void deallocate(T* memory, size_t /*count*/) { operator delete(memory, kAlignment); }
};

// A reusable buffer that is aligned to a cache line and never shrinks.
template <typename T>
class Scratch {
 public:
  T* AtLeast(size_t count) {
    if (count > values_.size()) values_.resize(count);
    return values_.data();
  }

 private:
  std::vector<T, LineAllocator<T>> values_;
};

}  // namespace weir
