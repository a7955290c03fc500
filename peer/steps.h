#pragma once

#include "common/params/block_store.h"
#include "peer/process_group.h"
#include "worker/client/exchange.h"
#include "worker/client/state_dir.h"

namespace weir {

// How the ranks turn their gradients into the same change of their weights. A step is Begin,
// GradientReady for each tensor if the lease has samples, Offer, a meeting, and Apply.
class Steps {
 public:
  using Spend = std::function<void(Activity, double seconds)>;

  virtual ~Steps() = default;

  // For people.
  virtual std::string name() const = 0;
  virtual TensorView tensor(size_t index) = 0;
  virtual BlockStore& store() = 0;
  virtual CompressStats stats() const = 0;

  // What the job's checkpoint holds, which is the same on all ranks.
  virtual std::vector<ArrayKind> shared_arrays() const = 0;
  virtual int64_t optimizer_steps() const = 0;
  // Once those are in the store. `altered` weights are not the ones that its workers had.
  virtual Status Resume(const RunInfo& run_info, bool altered) = 0;
  // Its own part of a checkpoint.
  virtual void Save(const Barrier& barrier) = 0;

  virtual void Begin(const Lease& lease, double rate) = 0;
  virtual void GradientReady(size_t tensor, std::optional<double> squares) = 0;
  // `loss` is as for Exchange::FinishStep.
  virtual StatusOr<Push> Offer(const double* loss) = 0;
  // Takes every rank's, and may turn them into skips.
  virtual Status Apply(std::span<Push> pushes) = 0;
};

// Every rank calls the same one. All arguments must outlive the result.
StatusOr<std::unique_ptr<Steps>> MakeAllReduceSteps(const Job& job, const Manifest& manifest,
                                                    Device& device, ProcessGroup& group,
                                                    Steps::Spend spend);
StatusOr<std::unique_ptr<Steps>> MakeAllGatherSteps(const Job& job, const Manifest& manifest,
                                                    Device& device, int rank, StateDir& state,
                                                    Steps::Spend spend);

// Of a lease with samples, for which `sums` were found.
inline Push PushOf(const Lease& lease, const StepSums& sums) {
  if (!sums.finite()) return {.skipped = true};
  const double loss = sums.loss / static_cast<double>(lease.count);
  return {.samples = lease.count, .loss = static_cast<float>(std::clamp(loss, -1e38, 1e38))};
}

}  // namespace weir
