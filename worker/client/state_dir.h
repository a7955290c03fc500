#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "worker/client/replica.h"

namespace weir {

// Saves and loads a worker's part of the job's checkpoints: its slot, its residual and its
// optimizer's state. A failure is only a warning, because the job can resume without them.
class StateDir {
 public:
  // `job` must outlive the object.
  StateDir(const Job& job, Manifest manifest, std::shared_ptr<Disk> disk, Executor executor);

  // Returns once the state is copied or, for a final barrier, written.
  void Save(const Barrier& barrier, int64_t slot, Replica& replica);

  // Returns the slot that the worker had at that checkpoint, or nothing if its state is not here.
  std::optional<int64_t> Load(uint64_t checkpoint, Replica& replica);

  std::vector<std::string> TakeWarnings();

 private:
  bool AwaitDisk(size_t most_queued);
  StatusOr<int64_t> Load(const CheckpointReader& reader, Replica& replica) const;

  const Job& job_;
  Manifest manifest_;
  CheckpointStore checkpoints_;

  uint64_t writing_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace weir
