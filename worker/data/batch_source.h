#pragma once

#include <absl/synchronization/mutex.h>

#include <optional>
#include <thread>

#include "common/protocol/messages.h"
#include "worker/data/dataset.h"

namespace weir {

// Turns leases into batches, one ahead, on a thread of its own.
class BatchSource {
 public:
  // `data` must outlive the source. Batches have up to `rows` and lie in `memory`.
  BatchSource(const Dataset& data, uint64_t seed, int64_t rows, std::pmr::memory_resource* memory);
  ~BatchSource();

  // Returns the batch of `lease`, valid until the next call, and starts on that of `next`.
  const Batch& Take(const Lease& lease, const std::optional<Lease>& next);

 private:
  void Fill(const Lease& lease, Batch& batch) const;
  void Prepare();

  const Dataset& data_;
  const uint64_t seed_;
  Batch current_;

  absl::Mutex mutex_;  // held while a batch is prepared, so taking it waits for that batch
  Batch ahead_ ABSL_GUARDED_BY(mutex_);
  std::optional<Lease> prepared_ ABSL_GUARDED_BY(mutex_);
  std::optional<Lease> wanted_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace weir
