#pragma once

#include "common/params/block_store.h"
#include "peer/process_group.h"
#include "worker/client/exchange.h"
#include "worker/client/state_dir.h"

namespace weir {

// Turns the gradients of all ranks into the same change of every rank's weights, by all-reduce or
// by all-gather.
//
// The calls of one step are Begin, GradientReady for each tensor if the lease has samples,
// MakePush, and Apply. Between the last two, the caller exchanges the pushes of all ranks.
class Steps {
 public:
  // Reports the time that was spent on an activity.
  using Spend = std::function<void(Activity, double seconds)>;

  virtual ~Steps() = default;

  // Describes the exchange, for the log.
  virtual std::string name() const = 0;
  virtual TensorView tensor(size_t index) = 0;
  virtual BlockStore& store() = 0;
  virtual CompressStats stats() const = 0;

  // The arrays that go into the job's checkpoint. They are the same on all ranks.
  virtual std::vector<ArrayKind> shared_arrays() const = 0;
  virtual int64_t optimizer_steps() const = 0;
  // Call once those arrays are in the store. `altered` is whether the weights differ from those
  // that the checkpoint's workers had.
  virtual Status Resume(const RunInfo& run_info, bool altered) = 0;
  // Saves the state that only this rank has, for the barrier's checkpoint.
  virtual void Save(const Barrier& barrier) = 0;

  virtual void Begin(const Lease& lease, double rate) = 0;
  virtual void GradientReady(size_t tensor, std::optional<double> squares) = 0;
  // Finishes this rank's gradient and returns its push. `loss` is as for Exchange::FinishStep.
  virtual StatusOr<Push> MakePush(const double* loss) = 0;
  // Updates the weights from the pushes of all ranks. If it skips the step, it marks the pushes as
  // skipped.
  virtual Status Apply(std::span<Push> pushes) = 0;
};

// Every rank must call the same one of these. All arguments must outlive the result.
StatusOr<std::unique_ptr<Steps>> MakeAllReduceSteps(const Job& job, const Manifest& manifest,
                                                    Device& device, ProcessGroup& group,
                                                    Steps::Spend spend);
StatusOr<std::unique_ptr<Steps>> MakeAllGatherSteps(const Job& job, const Manifest& manifest,
                                                    Device& device, int rank, StateDir& state,
                                                    Steps::Spend spend);

// Returns a push without a payload for a lease that has samples. It is a skip if `sums` is not
// finite.
inline Push PushOf(const Lease& lease, const StepSums& sums) {
  if (!sums.finite()) return {.skipped = true};
  const double loss = sums.loss / static_cast<double>(lease.count);
  return {.samples = lease.count, .loss = static_cast<float>(std::clamp(loss, -1e38, 1e38))};
}

}  // namespace weir
