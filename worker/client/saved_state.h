#pragma once

#include "worker/client/job_connection.h"
#include "worker/client/state_dir.h"

namespace weir {

// Decides when a worker loads and saves its own part of the job's checkpoints. Without a state
// directory it does nothing.
class SavedState {
 public:
  // `directory` may be null. It and `replica` must outlive this object.
  SavedState(StateDir* directory, Replica& replica) : directory_(directory), replica_(replica) {}

  // `checkpoint` is the one from which the new generation resumes, or 0.
  void BeginGeneration(uint64_t checkpoint);
  // Call when the replica holds the generation's weights. Loads at most once for each generation.
  void LoadIfDue(const JobConnection& connection);
  // The slot that the worker had in the checkpoint that it has loaded, until its first step.
  const std::optional<int64_t>& loaded_slot() const { return loaded_slot_; }
  // The checkpoint whose state it has looked for, or 0.
  uint64_t loaded_checkpoint() const { return loaded_checkpoint_; }

  // Saves before the first step that follows the barrier's. A barrier with id 0 cancels that.
  void SaveAt(const Barrier& barrier) { pending_ = barrier; }
  void BeforeStep(int64_t last_step, int64_t slot);
  // The last barrier that BeforeStep has reached, or 0. A script then saves its own state.
  uint64_t last_barrier() const { return last_barrier_; }
  // Saves now, and returns when the file is written.
  void SaveFinal(const Barrier& barrier, int64_t slot);

  std::vector<std::string> TakeWarnings();

 private:
  StateDir* directory_;
  Replica& replica_;
  uint64_t to_load_ = 0;
  uint64_t loaded_checkpoint_ = 0;
  std::optional<int64_t> loaded_slot_;
  Barrier pending_;
  uint64_t last_barrier_ = 0;
};

}  // namespace weir
