#include "worker/data/batch_source.h"

#include "common/base/shuffle.h"

namespace weir {

BatchSource::BatchSource(const Dataset& data, uint64_t seed, int64_t rows,
                         std::pmr::memory_resource* memory)
    : data_(data),
      seed_(seed),
      current_(data.MakeBatch(rows, memory)),
      ahead_(data.MakeBatch(rows, memory)),
      thread_([this] { Prepare(); }) {}

BatchSource::~BatchSource() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  thread_.join();
}

const Batch& BatchSource::Take(const Lease& lease, const std::optional<Lease>& next) {
  const absl::MutexLock lock(&mutex_, absl::Condition(this, &BatchSource::Idle));
  if (prepared_ == lease) {
    std::swap(current_, ahead_);
  } else {
    Fill(lease, current_);
  }
  prepared_.reset();
  wanted_ = next;
  return current_;
}

const Batch* BatchSource::AwaitNext(double seconds) {
  const absl::MutexLock lock(&mutex_);
  const bool ready =
      mutex_.AwaitWithTimeout(absl::Condition(this, &BatchSource::Idle), absl::Seconds(seconds));
  return ready ? &ahead_ : nullptr;
}

void BatchSource::Fill(const Lease& lease, Batch& batch) const {
  data_.Gather(
      lease.count, [&](int64_t i) { return ShuffledRow(seed_, data_.rows(), lease.begin + i); },
      batch);
}

void BatchSource::Prepare() {
  const absl::MutexLock lock(&mutex_);
  const auto has_work = [this] {
    mutex_.AssertHeld();
    return stopping_ || wanted_.has_value();
  };
  for (mutex_.Await(absl::Condition(&has_work)); !stopping_;
       mutex_.Await(absl::Condition(&has_work))) {
    const Lease lease = wanted_.value();
    mutex_.Unlock();
    Fill(lease, ahead_);
    mutex_.Lock();
    prepared_ = std::exchange(wanted_, std::nullopt);
  }
}

}  // namespace weir
