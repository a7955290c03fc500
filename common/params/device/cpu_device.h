#pragma once

#include <vector>

#include "common/base/thread_pool.h"
#include "common/params/device/cpu_add.h"
#include "common/params/device/cpu_select.h"
#include "common/params/device/device.h"

namespace weir {

// Asks the kernel to back this memory with huge pages. It is for memory that Weir did not allocate,
// such as a script's tensors. A CpuDevice already does this for its own memory.
void UseLargePages(void* memory, size_t bytes);

// The Device whose memory is host memory. Its delta kernels divide the blocks among a pool of
// threads, and their results do not depend on the number of threads. All work is finished when a
// call returns.
class CpuDevice final : public Device, private DeltaKernels {
 public:
  // 0 threads means one for each usable core.
  explicit CpuDevice(int threads);

  ThreadPool& pool() { return pool_; }
  // For a task of ForEach that compresses a block itself.
  Selector& selector(size_t thread) { return selectors_[thread]; }

  std::string name() const override;
  bool is_host() const override { return true; }
  DeltaKernels& delta_kernels() override { return *this; }
  size_t threads() const override { return pool_.size(); }
  void ForEach(size_t count, ThreadPool::Task task) override { pool_.ForEach(count, task); }
  void Upload(void* device, const void* host, size_t bytes) override;
  void Download(void* host, const void* device, size_t bytes) override;
  std::pmr::memory_resource* host_memory() override { return std::pmr::new_delete_resource(); }
  void StartUpload(void* device, const void* host, size_t bytes) override {
    Upload(device, host, bytes);
  }
  void StartDownload(void* host, const void* device, size_t bytes) override {
    Download(host, device, bytes);
  }
  void Copy(void* to, const void* from, size_t bytes) override;
  std::unique_ptr<CommStream> OpenCommStream() override;
  Status Wait() override { return OkStatus(); }

 private:
  StatusOr<std::shared_ptr<void>> AllocateBytes(size_t bytes) override;

  Status Reserve(std::span<const BlockArrays> /*blocks*/) override { return OkStatus(); }
  size_t ScratchBytes(std::span<const BlockArrays> /*blocks*/) const override { return 0; }
  StatusOr<StepSums> CompressInParts(std::span<const BlockArrays> blocks, const OptimizerStep& step,
                                     std::span<Delta> deltas, std::span<BlockStats> stats,
                                     const EarlyParts& early, Stream stream) override;
  void Apply(std::span<const Addition> additions, Stream stream) override;
  void ShrinkResiduals(std::span<const BlockArrays> blocks, float kept, Stream stream) override;
  void AddSquares(const float* values, size_t count, double* total, Stream stream) override;

  size_t allocated_ = 0;
  ThreadPool pool_;
  std::vector<Selector> selectors_;  // one for each thread
  std::vector<double> partial_sums_;
};

}  // namespace weir
