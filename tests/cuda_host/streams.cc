// Simulates CUDA's streams and events. A stream is a queue whose work runs only when something
// waits for it. Work on another stream that the queue waits for runs as early as CUDA allows, and
// all other work runs as late as CUDA allows, which exposes missing synchronization.
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <string>

#include "tests/cuda_host/harness.h"

// NOLINTBEGIN(readability-identifier-naming)
struct CUstream_st {};
struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t position = 0;  // the number of the stream's items that come before the event
};
// NOLINTEND(readability-identifier-naming)

namespace weir::cuda_host {
namespace {

struct Queue {
  struct Item {
    std::function<void()> work;
    CUevent_st awaited;
  };
  std::deque<Item> items;
  size_t done = 0;

  size_t end() const { return done + items.size(); }
};

struct Runtime {
  std::map<cudaStream_t, Queue> queues;
  cudaError_t last_error = cudaSuccess;
};

Runtime& TheRuntime() {
  static Runtime runtime;
  return runtime;
}

void RunUntil(CUevent_st event) {  // NOLINT(misc-no-recursion): events refer to earlier work
  Queue& queue = TheRuntime().queues[event.stream];
  for (size_t at = queue.done; at < event.position; at = std::max(at + 1, queue.done))
    RunUntil(queue.items[at - queue.done].awaited);
  for (; queue.done < event.position; ++queue.done) {
    if (queue.items.front().work) queue.items.front().work();
    queue.items.pop_front();
  }
}

void WaitFor(CUevent_st event) {
  OpenDeviceMemory();
  RunUntil(event);
  CloseDeviceMemory();
}

void Drain(cudaStream_t stream) { WaitFor({stream, TheRuntime().queues[stream].end()}); }

}  // namespace

Counts& TheCounts() {
  static Counts counts;
  return counts;
}

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  TheRuntime().queues[stream].items.push_back({std::move(work)});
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
  constexpr std::array kTexts = {"no error",
                                 "invalid argument",
                                 "out of memory",
                                 "invalid configuration argument",
                                 "invalid device ordinal",
                                 "device not ready"};
  return kTexts.at(error);
}

cudaError_t cudaGetLastError() { return std::exchange(host::TheRuntime().last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return host::Result(device == 0 ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "host harness", .major = 9, .multiProcessorCount = 1};
  return cudaSetDevice(device);
}

cudaError_t cudaMemsetAsync(void* device, int value, size_t bytes, cudaStream_t stream) {
  if (!host::OnDevice(device, bytes)) return host::Result(cudaErrorInvalidValue);
  host::Enqueue(stream, [=] { std::memset(device, value, bytes); });
  return cudaSuccess;
}

// With pageable memory, an upload reads its source before it returns, and a download waits.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  const bool upload = kind == cudaMemcpyHostToDevice;
  const bool download = kind == cudaMemcpyDeviceToHost;
  if (host::OnDevice(to, bytes) == download || host::OnDevice(from, bytes) == upload)
    return host::Result(cudaErrorInvalidValue);
  const bool pageable = (upload || download) && !host::IsPinned(upload ? from : to, bytes);
  host::TheCounts().pageable_copies += pageable ? 1 : 0;
  if (upload && pageable) {
    host::Enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
    return cudaSuccess;
  }
  host::Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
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

// The stream's queue is kept, because other queues may refer to positions in it.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  host::Drain(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++host::TheCounts().waits;
  host::Drain(stream);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  ++host::TheCounts().waits;
  for (const auto& [stream, queue] : host::TheRuntime().queues) {
    if (!queue.items.empty()) host::Drain(stream);
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, host::TheRuntime().queues[stream].end()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ++host::TheCounts().waits;
  host::WaitFor(*event);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  host::TheRuntime().queues[stream].items.push_back({.awaited = *event});
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t begin, cudaEvent_t end) {
  *ms = 0;
  for (const CUevent_st* event : {begin, end}) {
    if (host::TheRuntime().queues[event->stream].done < event->position) return cudaErrorNotReady;
  }
  return cudaSuccess;
}
