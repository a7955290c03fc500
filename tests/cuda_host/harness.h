// Runs CUDA code on the CPU, as unkindly as CUDA's rules allow: memory starts poisoned, work waits
// until something waits for it, and blocks, warps and lanes run in shuffled order. One host thread
// at a time may use it.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace weir::cuda_host {

// As a float, four of these are a NaN.
inline constexpr int kPoison = 0xff;

struct Extent {
  Extent(uint32_t x = 1, uint32_t y = 1) : x(x), y(y) {}  // NOLINT(google-explicit-constructor)
  uint32_t x;
  uint32_t y;
};

// grid.cc: inside a kernel.
struct Position {
  Extent thread, block, threads, grid;
};
const Position& Here();
void Barrier();
// Waits for the whole warp, and returns every lane's value.
const std::array<uint64_t, 32>& ShareInWarp(unsigned mask, uint64_t value);
// Aborts if threads wait for each other in vain.
void RunGrid(Extent grid, Extent threads, const std::function<void()>& kernel);

// memory.cc. Touching device memory crashes the process, except between these two.
void OpenDeviceMemory();
void CloseDeviceMemory();
bool OnDevice(const void* begin, size_t bytes);
bool IsPinned(const void* begin, size_t bytes);

// streams.cc
struct Counts {
  int64_t waits = 0;
  int64_t allocations = 0;
  int64_t pageable_copies = 0;
};
Counts& TheCounts();  // since the process began
void Enqueue(cudaStream_t stream, std::function<void()> work);
// Also keeps a failure for cudaGetLastError.
cudaError_t Result(cudaError_t error);
cudaError_t LaunchGrid(Extent grid, Extent threads, std::span<const void* const> pointers,
                       cudaStream_t stream, std::function<void()> kernel);

}  // namespace weir::cuda_host
