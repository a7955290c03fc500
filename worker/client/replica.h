#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/messages.h"
#include "worker/client/change_guard.h"
#include "worker/client/exchange.h"
#include "worker/client/noise_gain.h"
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
  // largest entries, which are the step's push. `loss` is on the device. If stats().sums is then
  // not finite, no state was touched and the result is null.
  StatusOr<DecodedDeltas> OptimizeAndCompress(const double* loss, float share, double rate,
                                              const EarlyParts& early = {});
  // The same for the change that a script's optimizer has made to its tensors, which is called its
  // move. Changes to exact tensors count only if the worker `leads`.
  StatusOr<DecodedDeltas> CompressMove(float share, bool leads, const EarlyParts& early = {});

  // With a guard, those two refuse a change that is too large. The result then has only the parts
  // that had already left, and the worker returns to the job's weights with an empty residual and
  // optimizer. refusal() describes the last step's change if it was refused, and is otherwise
  // empty.
  std::optional<ChangeGuard>& guard() { return guard_; }
  const std::string& refusal() const { return refusal_; }

  // Notes that the tensors hold a move that is not yet pushed. If the local weights have to be
  // rebuilt before CompressMove, the move is first added to the residual.
  void KeepMove(float share, bool leads) { move_ = MoveStep(share, leads); }
  void ForgetMove() { must_rebuild_ = true; }
  // For each tensor, the largest change that the script has made since its last step, divided by
  // the largest magnitude in that change's block. Rounding alone gives a few times 1e-7.
  StatusOr<std::vector<float>> MeasureMove();
  // Copies the replica into a script's tensors. Refresh restores the local weights.
  Status ResetLocalWeights();

  // Counts the empty push of a step without samples.
  void PushNothing();

  // Takes a piece of the shard's next update. While the worker waits for that update, the piece
  // changes the local weights at once. The replica changes only when the update is whole, so that
  // it always has a version from which a shard can recover. The payload must stay alive until
  // Apply or DropPieces.
  Status TakePiece(int shard, const Piece& piece);
  // Forgets the pieces of an update that will not be finished.
  void DropPieces(int shard);
  // Applies an update. All of its `pieces` but the last have been given to TakePiece. If the update
  // has no earlier pieces, it may come already `decoded`.
  Status Apply(int shard, std::span<const Payload> pieces, const DecodedDeltas& decoded = nullptr);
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
  Device& device() { return *device_; }
  OfferedWeights& offered() { return offered_; }
  // Whoever writes to store() must invalidate the journal.
  ReplicaJournal& journal() { return journal_; }
  // Set with training.optimizer.adjust_rate.
  std::optional<NoiseGain>& noise_gain() { return noise_gain_; }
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

  // One shard's part of a push that the shard has not acknowledged.
  struct InFlight {
    DecodedDeltas deltas;  // null if the push is empty
    size_t removed = 0;    // the shard's first blocks, whose local weights no longer include it
    Payload encoded;       // set once the journal has needed it
  };
  // The pieces of a shard's next update. The caller keeps their payloads until it is whole.
  struct Arriving {
    std::vector<EncodedDelta> encoded;  // for the shard's first blocks
    std::vector<size_t> ends;           // of the pieces, in blocks
    size_t added = 0;                   // the first blocks whose local weights include them
  };

  Replica(const Job& job, Device& device)
      : training_(job.training), scripted_(job.scripted), device_(&device) {}
  bool optimizes() const { return training_.optimizer.placement == Placement::kWorker; }
  void AddToLocalWeights(int shard, InFlight& push, float sign);
  void AddInFlight(float sign);
  const Payload& EncodeForJournal(int shard, InFlight& push);
  static OptimizerStep MoveStep(float share, bool leads) {
    return {.moved_share = share, .exact_share = leads ? 1.0F : 0.0F};
  }
  // `scale` turns the residual into a change of the weights.
  StatusOr<DecodedDeltas> Compress(const OptimizerStep& step, const EarlyParts& early,
                                   double scale = 1);
  Status JudgeChange(double change);
  DecodedDeltas Refuse(const std::shared_ptr<DeltaSet>& deltas);
  // Call before any change that makes the local weights differ from the sum above.
  void InvalidateLocalWeights();
  void CompareChecksums();

  TrainingSpec training_;
  bool scripted_;
  Device* device_;
  std::unique_ptr<BlockStore> store_;
  DeltaSetPool push_pool_;
  std::vector<Delta> decoded_;        // kept between calls only for its memory
  std::vector<size_t> first_blocks_;  // by tensor
  std::vector<size_t> tensor_sizes_;
  DeviceArray<double> gradient_squares_;
  double known_squares_ = 0;
  std::vector<std::deque<InFlight>> in_flight_;  // by shard, oldest first; within the window
  std::vector<Arriving> arriving_;               // by shard
  std::vector<Check> checks_;                    // by shard
  std::vector<std::pair<int, size_t>> mismatches_;
  int64_t optimizer_steps_ = 0;
  std::optional<NoiseGain> noise_gain_;
  bool must_rebuild_ = false;  // the local weights have to be rebuilt
  std::optional<OptimizerStep> move_;
  OfferedWeights offered_;
  ReplicaJournal journal_;
  std::optional<ChangeGuard> guard_;
  std::string refusal_;
  CompressStats stats_;
  double pushed_squares_ = 0;
  bool resumed_ = false;  // pushed_squares_ covers only a part of the job
};

}  // namespace weir
