#pragma once

#include <absl/synchronization/mutex.h>

#include <optional>
#include <thread>

#include "common/protocol/messages.h"
#include "worker/data/dataset.h"

namespace weir {

// Gathers the batch for each lease. A background thread prepares the next batch while the caller
// trains on the current one.
class BatchSource {
 public:
  // `data` must outlive the source. Batches have at most `rows` rows and are allocated from
  // `memory`.
  BatchSource(const Dataset& data, uint64_t seed, int64_t rows, std::pmr::memory_resource* memory);
  ~BatchSource();

  // Returns the batch for `lease`, which is valid until the next call. Starts preparing the batch
  // for `next`.
  const Batch& Take(const Lease& lease, const std::optional<Lease>& next);
  // Returns the batch for that `next`, which must have been given, or null if it is not ready
  // within about `seconds`. It is valid until the next Take.
  const Batch* AwaitNext(double seconds);

 private:
  void Fill(const Lease& lease, Batch& batch) const;
  void Prepare();
  bool Idle() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !wanted_.has_value(); }

  const Dataset& data_;
  const uint64_t seed_;
  Batch current_;

  Batch ahead_;  // belongs to the background thread while `wanted_` is set

  absl::Mutex mutex_;
  std::optional<Lease> prepared_ ABSL_GUARDED_BY(mutex_);
  std::optional<Lease> wanted_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace weir
