// A stream is a queue that runs only when something waits for it. No stream waits for another.
#include <cstdio>
#include <cstring>
#include <map>
#include <string>

#include "tests/cuda_host/harness.h"

struct CUstream_st {};  // NOLINT(readability-identifier-naming)

namespace weir::cuda_host {
namespace {

struct Runtime {
  std::map<cudaStream_t, std::vector<std::function<void()>>> queues;
  cudaError_t last_error = cudaSuccess;
};

Runtime& TheRuntime() {
  static Runtime runtime;
  return runtime;
}

}  // namespace

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  TheRuntime().queues[stream].push_back(std::move(work));
}

cudaError_t Result(cudaError_t error) {
  if (error != cudaSuccess) TheRuntime().last_error = error;
  return error;
}

cudaError_t LaunchGrid(Extent grid, Extent threads, std::span<const void* const> pointers,
                       cudaStream_t stream, std::function<void()> kernel) {
  if (grid.x == 0 || grid.y == 0 || grid.y > 65535 || threads.x == 0 ||
      threads.x * threads.y > 1024) {
    return Result(cudaErrorInvalidConfiguration);
  }
  for (const void* pointer : pointers) {
    if (pointer != nullptr && !OnDevice(pointer, 0) && !IsPinned(pointer, 0))
      return Result(cudaErrorInvalidValue);
  }
  Enqueue(stream, [=, kernel = std::move(kernel)] { RunGrid(grid, threads, kernel); });
  return cudaSuccess;
}

}  // namespace weir::cuda_host

namespace host = weir::cuda_host;

const char* cudaGetErrorString(cudaError_t error) {
  constexpr std::array kTexts = {"no error", "invalid argument", "out of memory",
                                 "invalid configuration argument", "invalid device ordinal"};
  return kTexts.at(error);
}

cudaError_t cudaGetLastError() { return std::exchange(host::TheRuntime().last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return host::Result(device == 0 ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  std::snprintf(properties->name, sizeof(properties->name), "host harness");
  return cudaSetDevice(device);
}

cudaError_t cudaMemset(void* device, int value, size_t bytes) {
  if (!host::OnDevice(device, bytes)) return host::Result(cudaErrorInvalidValue);
  host::Enqueue(nullptr, [=] { std::memset(device, value, bytes); });
  return cudaSuccess;
}

// With pageable memory, an upload reads its source before it returns, and a download waits.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  const bool upload = kind == cudaMemcpyHostToDevice;
  const void* on_host = upload ? from : to;
  if (!host::OnDevice(upload ? to : from, bytes) || host::OnDevice(on_host, 1))
    return host::Result(cudaErrorInvalidValue);
  const bool pinned = host::IsPinned(on_host, bytes);
  if (upload && !pinned) {
    host::Enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
    return cudaSuccess;
  }
  host::Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return pinned ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  const bool pinned = host::IsPinned(from, bytes) || host::IsPinned(to, bytes);
  return error == cudaSuccess && pinned ? cudaStreamSynchronize(nullptr) : error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) return host::Result(cudaErrorInvalidValue);
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto queue = host::TheRuntime().queues.extract(stream);
  if (!queue) return cudaSuccess;
  host::OpenDeviceMemory();
  for (const std::function<void()>& work : queue.mapped()) work();
  host::CloseDeviceMemory();
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const auto& queues = host::TheRuntime().queues;
  while (!queues.empty()) cudaStreamSynchronize(queues.rbegin()->first);
  return cudaSuccess;
}
