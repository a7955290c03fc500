#pragma once

#include "common/params/device/delta_kernels.h"
#include "peer/process_group.h"

namespace weir {

// NVIDIA's all-reduce between GPUs. The library is looked for at run time.
class Nccl {
 public:
  // Every rank calls it, with its GPU selected, and all get the same answer: Unavailable, with the
  // reason, unless all of them can use it.
  static StatusOr<std::unique_ptr<Nccl>> Open(ProcessGroup& group, bool on_gpu);
  Nccl(const Nccl&) = delete;
  ~Nccl();

  // In place, on the stream. They do not wait.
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
