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
  explicit CudaDevice(std::string name);

  std::string name() const override { return name_; }
  DeltaKernels& delta_kernels() override { return *this; }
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

  Status Reserve(std::span<const BlockArrays> blocks) override;
  StatusOr<StepSums> Compress(std::span<const BlockArrays> blocks, const OptimizerStep& step,
                              std::span<Delta> deltas, std::span<BlockStats> stats,
                              Stream stream) override;
  void Apply(std::span<const Addition> additions, Stream stream) override;
  void AddSquares(const float* values, size_t count, double* total, Stream stream) override;

  std::string name_;
  Status failure_;
  UploadStream upload_stream_;
  CudaEvent compress_began_ = MakeEvent(cudaEventDefault);
  CudaEvent compress_ended_ = MakeEvent(cudaEventDefault);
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
