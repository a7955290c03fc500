// Lets a Python test play PyTorch's part: it owns device memory and a stream, and queues copies on
// that stream. The same library also stands in for the driver.
#include <cuda_runtime_api.h>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return 0;
}

void* script_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

void* script_allocate(size_t bytes) {
  void* memory = nullptr;
  cudaMalloc(&memory, bytes);
  return memory;
}

// An upload stays queued until something waits for the stream.
int script_copy(void* to, const void* from, size_t bytes, bool upload, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                         stream);
}
}
// NOLINTEND(readability-identifier-naming)
