// Implements in plain C++ the part of CUDA's kernel language that the CUDA back end uses.
#pragma once
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,google-explicit-constructor)

#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>

#include "tests/cuda_host/harness.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

using dim3 = weir::cuda_host::Extent;

#define threadIdx (weir::cuda_host::Here().thread)
#define blockIdx (weir::cuda_host::Here().block)
#define blockDim (weir::cuda_host::Here().threads)
#define gridDim (weir::cuda_host::Here().grid)

struct alignas(16) float4 {
  float x, y, z, w;
};

inline void __syncthreads() { weir::cuda_host::Barrier(); }

template <typename T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, &weir::cuda_host::ShareInWarp(mask, bits)[lane % 32], sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ lane_mask);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

// This needs no atomic operation, because only one simulated thread runs at a time.
inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return std::exchange(*address, *address + value);
}

inline int __popc(unsigned value) { return std::popcount(value); }
inline int __ffs(int value) { return __builtin_ffs(value); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned value) { return std::bit_cast<float>(value); }

// Copies the arguments now, and runs the kernel when something waits for the stream.
template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 threads,
                             void** arguments, size_t /*shared_bytes*/, cudaStream_t stream) {
  std::vector<const void*> pointers;
  const auto take = [&]<typename T>(T* /*type*/) {
    const T value = *static_cast<T*>(*arguments++);
    if constexpr (std::is_pointer_v<T>) pointers.push_back(value);
    return value;
  };
  const std::tuple<Parameters...> values{take(static_cast<Parameters*>(nullptr))...};
  return weir::cuda_host::LaunchGrid(grid, threads, pointers, stream,
                                     [=] { std::apply(kernel, values); });
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,google-explicit-constructor)
