#pragma once

#include "server/coordinator/checkpointer.h"
#include "server/coordinator/final_barrier.h"
#include "server/coordinator/final_weights.h"

namespace weir {

// Where the job is. It goes back to kStarting when it returns to a checkpoint, and from kPaused or
// kEnding back to kTraining when a shard is lost.
//
//   kStarting -> kTraining -> kEnding
//                  ^    |
//                  |    v
//                 kPaused
enum class JobPhase : uint8_t {
  kStarting,  // shard 0 has no weights yet
  kTraining,  // workers are admitted and get leases, as long as every shard is there
  kPaused,    // one worker validates, and early stopping decides whether to go on
  kEnding,    // the last checkpoint and the model are being written
};

// The coordinator's work in one generation, from the moment that shard 0 has its weights. It moves
// the job between the phases kTraining, kPaused and kEnding.
class Generation {
 public:
  // Both arguments must outlive the generation.
  Generation(CoordinatorContext& context, Checkpointer& checkpointer)
      : context_(context),
        checkpointer_(checkpointer),
        samples_(MakeSamplePolicy(context)),
        final_weights_(context) {}

  JobPhase phase() const;
  SamplePolicy& samples() { return *samples_; }
  const SamplePolicy& samples() const { return *samples_; }
  StepScheduler& scheduler() { return samples_->scheduler(); }
  const StepScheduler& scheduler() const { return samples_->scheduler(); }
  const FinalWeights& final_weights() const { return final_weights_; }
  // Null in kTraining.
  FinalBarrier* final_barrier() { return final_barrier_ ? &*final_barrier_ : nullptr; }
  const FinalBarrier* final_barrier() const { return final_barrier_ ? &*final_barrier_ : nullptr; }

  // No worker has a job's rows, so a job with tables takes a checkpoint as soon as it begins.
  bool LacksFirstCheckpoint() const {
    return context_.bootstrap.has_tables() && !context_.bootstrap.newest() && !checkpoint_begun_;
  }
  // Whether pushes alone have given Advance something to do.
  bool DueAfterPushes() const;
  // Begins checkpoints, changes the phase and admits workers. Fails if the job has to fail.
  Status Advance(double now);
  // Call several times a second. Removes workers that hold the job up.
  void Tick(double now);

 private:
  void AdvanceCheckpoint(double now);
  bool PeriodicCheckpointDue(double now) const;
  Status AdvancePhase(double now);
  bool MayPause() const;
  void PauseIfDue(double now);
  void ResumeIfValidated(const FinalBarrier& pause);
  void RetryIfRowsUnsaved(const FinalBarrier& end);
  void ResumeIfStopFailed(const FinalBarrier& end);
  Status EndIfDue(double now);
  void WarnOfUntrainedSamples();

  CoordinatorContext& context_;
  Checkpointer& checkpointer_;
  std::unique_ptr<SamplePolicy> samples_;
  FinalWeights final_weights_;
  std::optional<FinalBarrier> final_barrier_;
  bool checkpoint_begun_ = false;
  int final_retries_ = 0;
};

}  // namespace weir
