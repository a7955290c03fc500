#pragma once

#include <vector>

#include "common/params/device/device.h"
#include "gpu/kernels.h"
#include "gpu/upload_stream.h"

namespace weir {

// The Device for one GPU. Use it only on the thread that selected the GPU. All calls share scratch
// memory and rely on stream order to protect it, so the caller must not let work on two different
// streams overlap.
class CudaDevice final : public Device, private DeltaKernels {
 public:
  // `threads` do the host's part of the work. 0 means one for each usable core, up to eight.
  CudaDevice(std::string name, int multiprocessors, int threads);

  std::string name() const override { return name_; }
  bool is_host() const override { return false; }
  DeltaKernels& delta_kernels() override { return *this; }
  size_t threads() const override { return pool_.size(); }
  void ForEach(size_t count, ThreadPool::Task task) override { pool_.ForEach(count, task); }
  std::pmr::memory_resource* host_memory() override { return PinnedResource(); }
  void Upload(void* device, const void* host, size_t bytes) override;
  void Download(void* host, const void* device, size_t bytes) override;
  void StartUpload(void* device, const void* host, size_t bytes) override;
  void StartDownload(void* host, const void* device, size_t bytes) override;
  void Copy(void* to, const void* from, size_t bytes) override;
  std::unique_ptr<CommStream> OpenCommStream() override;
  Status Wait() override;

  // The device keeps its first failure, which Wait returns. After that it starts no more delta
  // kernels.
  bool ok() const { return failure_.ok(); }
  void Fail(const Status& failure) { failure_.Update(failure); }

 private:
  // Scratch memory that Grow enlarges when needed. Growing discards the contents.
  template <typename T>
  struct Scratch {
    Place place = Place::kDevice;
    std::shared_ptr<T> memory;
    size_t count = 0;
  };

  StatusOr<std::shared_ptr<void>> AllocateBytes(size_t bytes) override;
  template <typename T>
  void Grow(Scratch<T>& scratch, size_t count);
  void Check(cudaError_t error);
  // Launches the work that AddSquares has deferred.
  void StartSquares();
  cudaStream_t own_stream() const { return static_cast<cudaStream_t>(stream()); }
  void CopyAndWait(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);
  Status WaitFor(cudaStream_t stream);
  // Runs `task` for each index, on the pool's threads if it copies enough 32-bit words in all.
  void ForEachCopy(size_t count, size_t words, ThreadPool::Task task);

  // These are the stages of CompressInParts. StartLaunches returns the end of each launch's blocks.
  void PrepareTasks(std::span<const BlockArrays> blocks, std::span<const BlockStats> stats);
  StatusOr<std::vector<size_t>> StartLaunches(const OptimizerStep& step,
                                              std::span<const size_t> ends, cudaStream_t stream);
  void CollectBlocks(size_t begin, size_t end, std::span<Delta> deltas,
                     std::span<BlockStats> stats);

  Status Reserve(std::span<const BlockArrays> blocks) override;
  size_t ScratchBytes(std::span<const BlockArrays> blocks) const override;
  StatusOr<StepSums> CompressInParts(std::span<const BlockArrays> blocks, const OptimizerStep& step,
                                     std::span<Delta> deltas, std::span<BlockStats> stats,
                                     const EarlyParts& early, Stream stream) override;
  void Apply(std::span<const Addition> additions, Stream stream) override;
  void ShrinkResiduals(std::span<const BlockArrays> blocks, float kept, Stream stream) override;
  void AddSquares(const float* values, size_t count, double* total, Stream stream) override;

  std::string name_;
  size_t multiprocessors_;
  ThreadPool pool_;
  Status failure_;
  UploadStream upload_stream_;
  CudaEvent compress_began_ = MakeEvent(cudaEventDefault);
  std::vector<CudaEvent> launch_ended_;
  std::vector<CompressTask> tasks_;
  // AddSquares only queues its arrays here, so that one launch handles all tensors.
  std::vector<SquaresTask> squares_;
  double* squares_total_ = nullptr;
  cudaStream_t squares_stream_ = nullptr;
  // CompressTask describes most of these arrays.
  Scratch<uint32_t> marks_;
  Scratch<uint32_t> selected_;
  Scratch<uint32_t> listed_;
  Scratch<double> tile_squares_;
  Scratch<double> partial_sums_;
  Scratch<uint32_t> compressed_{Place::kPinned};
  Scratch<CompressResult> results_{Place::kPinned};
  Scratch<StepSums> sums_{Place::kPinned};
};

}  // namespace weir
