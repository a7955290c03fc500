#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/messages.h"
#include "worker/client/exchange.h"

namespace weir {

// A worker's numbers: its copy of the model, its residual and optimizer, and the pushes that no
// update has acknowledged. With the optimizer here, it keeps
//   lookahead = replica + residual + unacknowledged pushes
// by sparse additions between steps, and each step's dense pass starts it afresh. A script's
// lookahead is its own tensors, and its optimizer moves them.
class Replica {
 public:
  // `device`, and a script's `tensors`, must outlive the replica.
  static StatusOr<Replica> Create(const Job& job, const Manifest& manifest, Device& device,
                                  std::span<float* const> tensors = {});

  // Takes these weights in place of those from the seed.
  Status Load(std::span<const std::vector<float>> tensors);

  TensorView tensor(size_t index) const;
  void GradientReady(size_t tensor, std::optional<double> squares = std::nullopt);

  // Turns the step's gradient into one payload for each shard. `loss` is on the device. If
  // stats().sums is then not finite, no state was touched and the payloads are empty.
  StatusOr<std::vector<Payload>> Compress(const double* loss, float share, double rate);
  // The same for a script's move. Exact tensors' changes count only if it `leads`.
  StatusOr<std::vector<Payload>> CompressMove(float share, bool leads);
  // Until then, the move goes into the residual if the lookahead has to be made afresh.
  void KeepMove(float share, bool leads) { move_ = MoveStep(share, leads); }
  void ForgetMove() { stale_ = true; }
  // Puts the replica in a script's tensors, until Refresh.
  Status ShowWeights();

  // The same for a step without samples.
  std::vector<Payload> CompressNothing();

  Status Apply(int shard, const Payload& update);
  // The oldest `pushes` to that shard are now part of the replica, or of the shard's residual.
  Status Acknowledge(int shard, int64_t pushes);
  // No push will be acknowledged any more.
  void DropPushes();
  void ForgetOwnState();

  // Before a step: makes the lookahead right again if one of those, or a download, has spoilt it.
  Status Refresh();
  void TrustLocalWeights() { stale_ = scripted_; }

  // Compares a block as it is now. The answer comes with the next release, so that it costs no wait
  // for the device, or with FinishChecks.
  Status StartCheck(int shard, const Checksum& checksum);
  Status FinishChecks();
  // Pairs of shard and block.
  std::vector<std::pair<int, size_t>> TakeMismatches() { return std::exchange(mismatches_, {}); }

  Status Replace(int shard, const BlockData& data);
  Status CheckOwner(int shard, size_t block) const;

  BlockStore& store() { return *store_; }
  int64_t optimizer_steps() const { return optimizer_steps_; }
  void set_optimizer_steps(int64_t steps) { optimizer_steps_ = steps; }

  const CompressStats& stats() const { return stats_; }
  // Whether thresholding has held back more than it has let through, by sums of squares.
  bool MostlyHeldBack() const {
    return stats_.density < 1 && !resumed_ &&
           stats_.residual_norm * stats_.residual_norm > pushed_squares_;
  }
  void WarnIfMostlyHeldBack(const CompressionSpec& compression) const;
  void NoteResumed() { resumed_ = true; }

 private:
  struct Check {
    std::pmr::string weights;
    std::optional<Checksum> expected;
  };

  Replica(const Job& job, Device& device)
      : training_(job.training), scripted_(job.scripted), device_(&device) {}
  bool optimizes() const { return training_.optimizer.placement == Placement::kWorker; }
  Status AddToLocalWeights(int shard, const Payload& push, float sign);
  Status AddInFlight(float sign);
  static OptimizerStep MoveStep(float share, bool leads) {
    return {.moved_share = share, .exact_share = leads ? 1.0F : 0.0F};
  }
  StatusOr<std::vector<Payload>> Compress(const OptimizerStep& step);
  // Before the lookahead stops being the sum above.
  void InvalidateLocalWeights();
  void CompareChecksums();

  TrainingSpec training_;
  bool scripted_;
  Device* device_;
  std::unique_ptr<BlockStore> store_;
  DeltaSet deltas_;                   // kept between calls only for its memory
  std::vector<size_t> first_blocks_;  // by tensor
  std::vector<size_t> tensor_sizes_;
  DeviceArray<double> gradient_squares_;
  double known_squares_ = 0;
  std::vector<std::deque<Payload>> in_flight_;  // by shard, oldest first; within the window
  std::vector<Check> checks_;                   // by shard
  std::vector<std::pair<int, size_t>> mismatches_;
  int64_t optimizer_steps_ = 0;
  bool stale_ = false;  // the lookahead
  std::optional<OptimizerStep> move_;
  CompressStats stats_;
  double pushed_squares_ = 0;
  bool resumed_ = false;  // it has not seen the whole job
};

}  // namespace weir
