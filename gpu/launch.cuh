// Helpers that all kernels share: launching, grid-stride loops, and sums over threads.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

namespace weir {

inline constexpr uint32_t kWarp = 32;
inline constexpr uint32_t kAllLanes = 0xffffffffU;
inline constexpr uint32_t kThreads = 256;

// Launches a kernel without waiting for it. A failure is left for cudaGetLastError.
template <typename... Parameters>
void Launch(void (*kernel)(Parameters...), dim3 grid, dim3 threads, cudaStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  std::array<void*, sizeof...(Parameters)> pointers = {&arguments...};
  cudaLaunchKernel(kernel, grid, threads, pointers.data(), 0, stream);
}

// Returns the number of thread blocks of kThreads for `count` items. It stops at a number that
// fills a GPU, so the kernel must cover the remaining items with a grid-stride loop.
inline uint32_t BlocksFor(int64_t count) {
  return static_cast<uint32_t>(std::clamp<int64_t>((count + kThreads - 1) / kThreads, 1, 2048));
}

__device__ inline int64_t FirstIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t IndexStride() { return int64_t{gridDim.x} * blockDim.x; }

// Returns the sum of `value` over the warp. All lanes must call it, and all get the result.
template <typename T>
__device__ T WarpSum(T value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <typename T>
struct Sums {
  T before;  // the sum over the threads with a lower index
  T total;
};

// Returns the exclusive prefix sum and the total of `value` over the thread block. Every thread
// must call it, and it acts as a barrier. The order of the additions is fixed.
template <typename T>
__device__ Sums<T> BlockSums(T value) {
  __shared__ T warp_totals[kWarp];  // NOLINT(modernize-avoid-c-arrays)
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t warp = threadIdx.x / kWarp;
  T through = value;
  for (uint32_t distance = 1; distance < kWarp; distance *= 2) {
    const T lower = __shfl_up_sync(kAllLanes, through, distance);
    if (lane >= distance) through += lower;
  }
  __syncthreads();  // an earlier call may still be reading warp_totals
  if (lane == kWarp - 1) warp_totals[warp] = through;
  __syncthreads();
  Sums<T> sums{through - value, 0};
  for (uint32_t other = 0; other < blockDim.x / kWarp; ++other) {
    if (other < warp) sums.before += warp_totals[other];
    sums.total += warp_totals[other];
  }
  return sums;
}

}  // namespace weir
