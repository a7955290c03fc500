#pragma once

#include "common/params/device/delta_kernels.h"
#include "peer/process_group.h"

namespace weir {

// Sums arrays across GPUs with NVIDIA's NCCL. The library is loaded at run time.
class Nccl {
 public:
  // Every rank must call this, with its GPU selected. If any rank cannot use NCCL, all of them get
  // Unavailable with the reason.
  static StatusOr<std::unique_ptr<Nccl>> Open(ProcessGroup& group, bool on_gpu);
  Nccl(const Nccl&) = delete;
  ~Nccl();

  // These queue an in-place sum on the stream, and do not wait for it.
  Status Sum(float* values, size_t count, Stream stream);
  Status Sum(uint16_t* bf16_values, size_t count, Stream stream);

 private:
  struct Library;

  Nccl();
  Status Check(int result) const;

  std::unique_ptr<Library> library_;
  void* communicator_ = nullptr;
};

}  // namespace weir
