#include "peer/gradient_sum.h"

namespace weir {

GradientSum::GradientSum(std::span<const std::span<float>> tensors, bool overlap, AllReduce& reduce,
                         CommStream& comm)
    : reduce_(reduce), comm_(comm) {
  float* end = tensors.back().data() + tensors.back().size();
  for (size_t tensor = tensors.size(); tensor-- > 0;) {
    const std::span<float> values(tensors[tensor].data(), end);
    if (values.size() < kLeastBucket && tensor > 0) continue;
    buckets_.push_back({tensor, values});
    end = values.data();
  }
  comm.CreateEvents(buckets_.size());
  if (overlap && buckets_.size() > 1) sender_ = std::thread(&GradientSum::SendBuckets, this);
}

GradientSum::~GradientSum() {
  if (!sender_.joinable()) return;
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  sender_.join();
}

void GradientSum::Begin(float weight) {
  const absl::MutexLock lock(&mutex_);
  weight_ = weight;
  ready_ = sent_ = 0;
}

void GradientSum::Ready(size_t tensor) {
  const absl::MutexLock lock(&mutex_);
  while (ready_ < buckets_.size() && buckets_[ready_].first_tensor >= tensor)
    comm_.RecordEvent(ready_++);
}

Status GradientSum::Finish() {
  Ready(0);
  const absl::MutexLock lock(&mutex_);
  while (!sender_.joinable() && sent_ < ready_ && failure_.ok()) failure_ = Send(sent_++, weight_);
  const auto done = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return sent_ == ready_ || !failure_.ok();
  };
  // This cannot hang, because every wait of the sending thread has the process group's deadline.
  mutex_.Await(absl::Condition(&done));
  return failure_;
}

Status GradientSum::Send(size_t bucket, float weight) {
  comm_.WaitForEvent(bucket);
  return reduce_.Sum(buckets_[bucket].values.data(), buckets_[bucket].values.size(), weight);
}

void GradientSum::SendBuckets() {
  comm_.Attach();
  const absl::MutexLock lock(&mutex_);
  const auto called = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return sent_ < ready_ || stopping_;
  };
  for (; failure_.ok(); ++sent_) {
    mutex_.Await(absl::Condition(&called));
    if (stopping_) return;
    const size_t bucket = sent_;
    const float weight = weight_;
    mutex_.Unlock();
    Status sent = Send(bucket, weight);
    mutex_.Lock();
    failure_ = std::move(sent);
  }
}

}  // namespace weir
