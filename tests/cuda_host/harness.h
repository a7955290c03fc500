// Runs CUDA code on the CPU, with the least forgiving behaviour that CUDA's rules allow. New memory
// is filled with NaNs ("poisoned"), queued work runs only when something waits for it, and thread
// blocks, warps and lanes run in shuffled order. One host thread at a time may use the harness.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace weir::cuda_host {

// The byte that fills new memory. Four of these bytes are a float NaN.
inline constexpr int kPoison = 0xff;

struct Extent {
  Extent(uint32_t x = 1, uint32_t y = 1) : x(x), y(y) {}  // NOLINT(google-explicit-constructor)
  uint32_t x;
  uint32_t y;
};

// grid.cc defines the next functions. Here, Barrier and ShareInWarp are called from inside a
// kernel.
struct Position {
  Extent thread, block, threads, grid;
};
const Position& Here();
void Barrier();
// Waits for the whole warp, and returns every lane's value.
const std::array<uint64_t, 32>& ShareInWarp(unsigned mask, uint64_t value);
// Runs `kernel` once for each thread of the grid. Aborts if only some of the threads reach a
// barrier or a warp operation.
void RunGrid(Extent grid, Extent threads, const std::function<void()>& kernel);

// memory.cc defines the next functions. An access to device memory crashes the process, except
// between OpenDeviceMemory and CloseDeviceMemory.
void OpenDeviceMemory();
void CloseDeviceMemory();
bool OnDevice(const void* begin, size_t bytes);
bool IsPinned(const void* begin, size_t bytes);

// streams.cc defines the remaining functions.
struct Counts {
  int64_t waits = 0;
  int64_t allocations = 0;
  int64_t pageable_copies = 0;
};
Counts& TheCounts();  // since the process began
void Enqueue(cudaStream_t stream, std::function<void()> work);
// Returns `error`, and records it for cudaGetLastError if it is a failure.
cudaError_t Result(cudaError_t error);
cudaError_t LaunchGrid(Extent grid, Extent threads, std::span<const void* const> pointers,
                       cudaStream_t stream, std::function<void()> kernel);

}  // namespace weir::cuda_host
