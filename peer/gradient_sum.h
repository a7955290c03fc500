#pragma once

#include <absl/synchronization/mutex.h>

#include <thread>

#include "peer/all_reduce.h"

namespace weir {

// Sums a model's gradient over all ranks. As in PyTorch's DDP, the tensors are grouped into
// buckets, and a background thread sums each bucket while the backward pass computes the next.
class GradientSum {
 public:
  // Tensors are added to a bucket until it has at least this many weights.
  static constexpr size_t kLeastBucket = size_t{256} << 10;

  // The tensors must lie in order in one array on the device, and any gaps between them must hold
  // zeros. Without `overlap`, or with only one bucket, there is no thread and Finish does all the
  // work. `reduce` and `comm` must outlive this object.
  GradientSum(std::span<const std::span<float>> tensors, bool overlap, AllReduce& reduce,
              CommStream& comm);
  ~GradientSum();

  // In each step call Begin, then Ready for any of the tensors from the last to the first, then
  // Finish. `weight` multiplies this rank's gradient. Until Finish returns, nothing else may use
  // the process group or a tensor that is ready.
  void Begin(float weight);
  void Ready(size_t tensor);
  Status Finish();

 private:
  struct Bucket {
    size_t first_tensor;
    std::span<float> values;
  };

  Status Send(size_t bucket, float weight);
  void SendBuckets();

  AllReduce& reduce_;
  CommStream& comm_;
  std::vector<Bucket> buckets_;  // in the order of the backward pass

  absl::Mutex mutex_;
  float weight_ ABSL_GUARDED_BY(mutex_) = 1;
  size_t ready_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  Status failure_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread sender_;
};

}  // namespace weir
