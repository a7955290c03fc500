#pragma once

#include <memory>

#include "server/coordinator/context.h"

namespace weir {

// Decides how samples reach the workers, and so how far the job has come. There are two policies:
//
// - Built-in workers get their samples with their steps: a lease names both.
// - Scripts get steps and samples separately, and request samples as their loaders read ahead.
//
// In both, the policy's StepScheduler grants the steps.
class SamplePolicy {
 public:
  using Worker = WorkerRegistry::Worker;

  virtual ~SamplePolicy() = default;

  StepScheduler& scheduler() { return scheduler_; }
  const StepScheduler& scheduler() const { return scheduler_; }

  // Sees each message from a worker. `recorded` is whether it is a push that the scheduler
  // recorded.
  virtual void OnMessage(PeerId /*peer*/, const Worker& /*worker*/, const Message& /*message*/,
                         bool /*recorded*/) {}
  virtual void OnWorkerGone(uint64_t /*worker*/) {}
  // Sends the batches that are due. Call after the participants have changed.
  virtual void Advance() {}
  // Call several times a second.
  virtual void Tick(double /*now*/) {}

  // Every sample before this position is done.
  virtual int64_t position() const = 0;
  // The job's step, as `checkpoint.every` counts it.
  virtual int64_t step() const = 0;
  // Whether the job has nothing left to train.
  virtual bool complete() const = 0;
  // What workers and checkpoints must remember besides the position, if anything.
  virtual std::optional<Progress> progress() const { return std::nullopt; }
  // Sets the status's samples, steps and epoch, and their totals.
  virtual void Describe(JobStatus& status) const = 0;

  // The step after which a checkpoint that begins now is taken, or 0 to take it at once.
  virtual int64_t BarrierStep() const { return 0; }
  // The position of a checkpoint that begins now, at this barrier.
  virtual int64_t PositionAt(const Barrier& /*barrier*/) const { return position(); }
  // A checkpoint's position may not be past this, because leases can be returned while it is taken.
  virtual int64_t PositionLimit() const { return kMaxPosition; }

  // Whether workers run the user's own code between steps, which may take any time.
  virtual bool runs_user_code() const { return false; }

 protected:
  explicit SamplePolicy(StepScheduler scheduler) : scheduler_(std::move(scheduler)) {}

 private:
  StepScheduler scheduler_;
};

// Returns the job's policy, starting where the bootstrap's generation does. `context` must outlive
// it.
std::unique_ptr<SamplePolicy> MakeSamplePolicy(CoordinatorContext& context);

}  // namespace weir
