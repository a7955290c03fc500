#pragma once

#include <cuda_runtime_api.h>

#include "gpu/memory.h"

namespace weir {

using CudaEvent = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
CudaEvent MakeEvent(unsigned flags);

// It does not wait for the default stream.
using CudaStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;
CudaStream MakeStream();

// Carries batches and messages to the GPU on a stream of its own, beside the kernels. Nothing here
// waits unless the message buffer is full. A failure is left for cudaGetLastError.
class UploadStream {
 public:
  // Copies now, and holds back the later work of `user` until the bytes are there.
  void Copy(void* device, const void* host, size_t bytes, cudaStream_t user);

  // Makes the message buffer at least this large.
  Status Reserve(size_t bytes);

  // A part of the message buffer, aligned to 16 bytes. Fill `host`, then Copy it to `device`.
  struct Part {
    char* host;
    char* device;
  };
  StatusOr<Part> Take(size_t bytes, cudaStream_t user);

  // Says that `stream` has run dry, so the parts that it used are free.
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
