#pragma once

#include <cuda_runtime_api.h>

#include "gpu/memory.h"

namespace weir {

using CudaEvent = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
CudaEvent MakeEvent(unsigned flags);

// MakeStream returns a non-blocking stream, which does not synchronize with the default stream.
using CudaStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;
CudaStream MakeStream();

// Uploads batches and messages to the GPU on its own stream, concurrently with kernels. It owns a
// message buffer, which has a pinned copy and a device copy. Its methods wait for the GPU only when
// that buffer is full or must grow. A failed copy is left for cudaGetLastError.
class UploadStream {
 public:
  // Starts a copy, and makes later work on the stream `user` wait until the copy has finished.
  void Copy(void* device, const void* host, size_t bytes, cudaStream_t user);

  // Makes the message buffer at least this large.
  Status Reserve(size_t bytes);

  // Take returns an unused part of the message buffer, aligned to 16 bytes, for work on the stream
  // `user`. Fill `host`, and then Copy it to `device`.
  struct Part {
    char* host;
    char* device;
  };
  StatusOr<Part> Take(size_t bytes, cudaStream_t user);

  // Call this when all work on `stream` has finished. The buffer's parts become free if that stream
  // was the last to take one.
  void FreePartsOf(cudaStream_t stream) { used_ = stream == user_ ? 0 : used_; }

 private:
  CudaStream stream_ = MakeStream();
  CudaEvent copied_ = MakeEvent(cudaEventDisableTiming);
  std::shared_ptr<void> host_;
  std::shared_ptr<void> device_;
  size_t capacity_ = 0;
  size_t used_ = 0;
  cudaStream_t user_ = nullptr;
};

}  // namespace weir
