#include "gpu/upload_stream.h"

#include <utility>

namespace weir {

CudaEvent MakeEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, flags);
  return {event, cudaEventDestroy};
}

CudaStream MakeStream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return {stream, cudaStreamDestroy};
}

// One event is enough, because cudaStreamWaitEvent waits for the event's latest recording at the
// time of the call.
void UploadStream::Copy(void* device, const void* host, size_t bytes, cudaStream_t user) {
  cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_.get());
  cudaEventRecord(copied_.get(), stream_.get());
  cudaStreamWaitEvent(user, copied_.get(), 0);
}

Status UploadStream::Reserve(size_t bytes) {
  if (bytes <= capacity_) return OkStatus();
  cudaDeviceSynchronize();
  capacity_ = used_ = 0;
  host_ = device_ = nullptr;
  WEIR_ASSIGN(host_, AllocateAt(Place::kPinned, bytes));
  WEIR_ASSIGN(device_, AllocateAt(Place::kDevice, bytes));
  capacity_ = bytes;
  return OkStatus();
}

StatusOr<UploadStream::Part> UploadStream::Take(size_t bytes, cudaStream_t user) {
  bytes = (bytes + 15) / 16 * 16;
  WEIR_TRY(Reserve(bytes));
  if (used_ + bytes > capacity_) {
    cudaDeviceSynchronize();
    used_ = 0;
  }
  user_ = user;
  const size_t at = std::exchange(used_, used_ + bytes);
  return Part{static_cast<char*>(host_.get()) + at, static_cast<char*>(device_.get()) + at};
}

}  // namespace weir
