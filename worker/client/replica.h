#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/messages.h"
#include "worker/client/exchange.h"
#include "worker/client/offered_weights.h"
#include "worker/client/replica_journal.h"

namespace weir {

// The arrays of one worker and the arithmetic on them: its copy of the model, its residual, its
// optimizer's state, and the pushes that no update has acknowledged yet.
//
// If the optimizer runs on the worker, gradients are taken at the local weights:
//
//   local weights = replica + residual + unacknowledged pushes
//
// Each step's pass over all weights computes this sum anew, and sparse additions keep it true
// between steps. In a script, the local weights are the script's own tensors.
class Replica {
 public:
  // `device`, and a script's `tensors`, must outlive the replica.
  static StatusOr<Replica> Create(const Job& job, const Manifest& manifest, Device& device,
                                  std::span<float* const> tensors = {});

  // Replaces the weights that were drawn from the seed.
  Status Load(std::span<const std::vector<float>> tensors);

  TensorView tensor(size_t index) const;
  void GradientReady(size_t tensor, std::optional<double> squares = std::nullopt);

  // Runs the optimizer on the step's gradient, adds the change to the residual, and returns its
  // largest entries as one payload for each shard. `loss` is on the device. If stats().sums is then
  // not finite, no state was touched and the payloads are empty.
  StatusOr<std::vector<Payload>> OptimizeAndCompress(const double* loss, float share, double rate);
  // The same for the change that a script's optimizer has made to its tensors, which is called its
  // move. Changes to exact tensors count only if the worker `leads`.
  StatusOr<std::vector<Payload>> CompressMove(float share, bool leads);
  // Notes that the tensors hold a move that is not yet pushed. If the local weights have to be
  // rebuilt before CompressMove, the move is first added to the residual.
  void KeepMove(float share, bool leads) { move_ = MoveStep(share, leads); }
  void ForgetMove() { must_rebuild_ = true; }
  // For each tensor, the largest change that the script has made since its last step, divided by
  // the largest magnitude in that change's block. Rounding alone gives a few times 1e-7.
  StatusOr<std::vector<float>> MeasureMove();
  // Copies the replica into a script's tensors. Refresh restores the local weights.
  Status ResetLocalWeights();

  // Returns the empty payloads of a step without samples.
  std::vector<Payload> CompressNothing();

  Status Apply(int shard, const Payload& update);
  // The oldest `pushes` to that shard are now part of the replica, or of the shard's residual.
  Status Acknowledge(int shard, int64_t pushes);
  // Forgets the unacknowledged pushes, because no shard will acknowledge them.
  void DropPushes();
  // Sets the residual and the optimizer's state to zero.
  void ForgetOwnState();

  // Call before a step. Rebuilds the local weights if dropped pushes or a download have made them
  // wrong.
  Status Refresh();
  // Call after loading saved state, which includes the local weights except in a script.
  void TrustLocalWeights() { must_rebuild_ = scripted_; }

  // Starts to compare a block with its checksum. The result comes with the next Compress, which
  // waits for the device anyway, or with FinishChecks.
  Status StartCheck(int shard, const Checksum& checksum);
  Status FinishChecks();
  // Returns the blocks that did not match their checksums, as pairs of shard and block.
  std::vector<std::pair<int, size_t>> TakeMismatches() { return std::exchange(mismatches_, {}); }

  Status Replace(int shard, const BlockData& data);
  Status CheckOwner(int shard, size_t block) const;

  BlockStore& store() { return *store_; }
  OfferedWeights& offered() { return offered_; }
  // Whoever writes to store() must invalidate the journal.
  ReplicaJournal& journal() { return journal_; }
  int64_t optimizer_steps() const { return optimizer_steps_; }
  void set_optimizer_steps(int64_t steps) { optimizer_steps_ = steps; }

  const CompressStats& stats() const { return stats_; }
  // Whether the residual is larger than all pushes together, measured by sums of squares.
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
  // Call before any change that makes the local weights differ from the sum above.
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
  bool must_rebuild_ = false;  // the local weights have to be rebuilt
  std::optional<OptimizerStep> move_;
  OfferedWeights offered_;
  ReplicaJournal journal_;
  CompressStats stats_;
  double pushed_squares_ = 0;
  bool resumed_ = false;  // pushed_squares_ covers only a part of the job
};

}  // namespace weir
