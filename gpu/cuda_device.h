#pragma once

#include <vector>

#include "common/device/device.h"
#include "gpu/kernels.h"

namespace weir {

// One GPU's memory and delta kernels. Use it on the thread that selected the GPU. Its scratch
// memory is ordered by the stream, so work on two streams must not overlap.
class CudaDevice final : public Device, private DeltaKernels {
 public:
  enum class Place : uint8_t { kDevice, kMappedHost };

  // Memory that grows when it has to, and then forgets its contents.
  struct Scratch {
    Place place = Place::kDevice;
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  explicit CudaDevice(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  DeltaKernels& delta_kernels() override { return *this; }
  void Upload(void* device, const void* host, size_t bytes) override;
  void Download(void* host, const void* device, size_t bytes) override;
  Status Wait() override;

  // After the first failure, which Wait reports, no more work is started.
  bool ok() const { return failure_.ok(); }
  void Fail(const Status& failure) { failure_.Update(failure); }

  // Null after a failure.
  template <typename T>
  T* Reserve(Scratch& scratch, size_t count) {
    return static_cast<T*>(ReserveBytes(scratch, count * sizeof(T)));
  }

 private:
  StatusOr<std::shared_ptr<void>> AllocateBytes(size_t bytes) override;
  void* ReserveBytes(Scratch& scratch, size_t bytes);
  void Check(cudaError_t error);

  template <typename T>
  const T* Stage(Scratch& scratch, const std::vector<T>& values, cudaStream_t stream);

  void Release(std::span<const BlockArrays> blocks, const OptimizerStep& step,
               std::span<Delta> deltas, std::span<BlockStats> stats, Stream stream) override;
  void Apply(std::span<const Addition> additions, Stream stream) override;
  void AddSquares(const float* values, size_t count, double* total, Stream stream) override;

  std::string name_;
  Status failure_;
  std::vector<ReleaseTask> release_tasks_;
  std::vector<ApplyTask> apply_tasks_;
  std::vector<uint32_t> apply_words_;
  Scratch tasks_;
  Scratch words_;
  Scratch marks_;
  Scratch sums_;
  Scratch released_{Place::kMappedHost};
  Scratch results_{Place::kMappedHost};
};

}  // namespace weir
