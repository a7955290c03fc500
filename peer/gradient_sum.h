#pragma once

#include <absl/synchronization/mutex.h>

#include <thread>

#include "peer/all_reduce.h"

namespace weir {

// Sums a model's gradient over the ranks, in buckets, while the backward pass makes the rest.
class GradientSum {
 public:
  // Small tensors share a bucket, until it has this many weights.
  static constexpr size_t kLeastBucket = size_t{256} << 10;

  // The tensors lie in order in one array on the device, and any gaps hold zeros. Without
  // `overlap`, or with one bucket, there is no thread and all is done in Finish.
  GradientSum(std::span<const std::span<float>> tensors, bool overlap, AllReduce& reduce,
              CommStream& comm);
  ~GradientSum();

  // In each step: Begin, Ready for any of the tensors from the last one down, then Finish. Until
  // Finish returns, nothing else may use the team or a tensor that is ready.
  void Begin(float weight);
  void Ready(size_t tensor);
  Status Finish();

 private:
  struct Bucket {
    size_t first_tensor;
    std::span<float> values;
  };

  Status Send(size_t bucket, float weight);
  void Carry();

  AllReduce& reduce_;
  CommStream& comm_;
  std::vector<Bucket> buckets_;  // from the last tensor's

  absl::Mutex mutex_;
  float weight_ ABSL_GUARDED_BY(mutex_) = 1;
  size_t ready_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  Status failure_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread courier_;
};

}  // namespace weir
