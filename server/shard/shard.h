#pragma once

#include <memory>

#include "common/params/block_store.h"
#include "common/params/device/cpu_device.h"
#include "common/protocol/messages.h"
#include "server/shard/push_deltas.h"

namespace weir {

// The arrays of one shard and the arithmetic on them: its blocks of the model, their residual and,
// with `placement: shard`, the optimizer's state. It knows nothing of workers or of consistency.
//
// Pushes wait, encoded, until an update needs them. Each thread then takes one block at a time,
// adds all pushes to it, and selects the block's part of the update while it is still in the cache.
class Shard {
 public:
  // `device` must outlive the shard.
  static StatusOr<Shard> Create(const Job& job, const Manifest& manifest, int index,
                                CpuDevice& device);

  // These check a part of a push and append it to `deltas`. They fail for one that is malformed,
  // and change none of the shard's arrays.
  Status Receive(const Piece& piece, PushDeltas& deltas);
  Status Receive(const Push& push, PushDeltas& deltas);

  // Removes the changes to exact tensors from a whole push.
  void DropExact(PushDeltas& deltas) const;

  // Makes a push count towards the residual, or the gradient if the optimizer runs here. Pushes are
  // added to each block in the order of these calls.
  void Aggregate(const Push& push, PushDeltas deltas);

  // Selects the next update for the blocks before `end`, and returns the part that is new.
  // `arriving` are the pushes that will be aggregated next, in that order. They must have arrived
  // up to `end`. The weights do not change until the update is finished.
  Payload SelectPiece(std::span<PushDeltas* const> arriving, size_t end);
  // The number of first blocks that SelectPiece has covered since the last update.
  size_t selected() const { return selected_; }
  // Whether an update may be selected in pieces. The optimizer needs the whole round's shares.
  bool selects_pieces() const { return optimizer_.placement == Placement::kWorker; }

  // Selects the rest of the update, which moves the largest entries of the residual to the weights.
  // Returns that rest, or an empty payload if there was no push since the last update.
  StatusOr<Payload> FinishUpdate();
  // The same for a relay, which has no weights here. The entries only leave the residual.
  StatusOr<Payload> TakeLargest();
  void ClearResidual() { store_->ClearOwnState(); }
  // Adds the finished update to the weights, which otherwise happens when they are next needed.
  // Calling it once the update is on its way keeps that work out of the workers' wait.
  void ApplyUpdate();

  // The checksums to send with the update of this number: one block's in every 16th update.
  std::vector<Checksum> ChecksumDue(uint64_t number);
  std::vector<Checksum> AllChecksums();

  // Both fail for an array that the shard does not hold.
  StatusOr<Payload> Read(size_t id, ArrayKind array);
  Status Write(const BlockData& data);

  const std::vector<size_t>& ids() const { return store_->ids_of(index_); }
  BlockRange blocks() const { return store_->blocks_of(index_); }
  int index() const { return index_; }
  int64_t weights() const { return weights_; }
  int64_t bytes() const { return weights_ * int64_t{sizeof(float)}; }
  int64_t optimizer_steps() const { return optimizer_steps_; }
  void set_optimizer_steps(int64_t steps) { optimizer_steps_ = steps; }
  const CompressStats& stats() const { return stats_; }
  // The total time spent on pushes and on updates. No decision depends on it.
  double aggregate_seconds() const { return aggregate_seconds_; }
  double publish_seconds() const { return publish_seconds_; }

 private:
  // What one thread uses while it works on a block.
  struct alignas(64) Scratch {
    Delta delta;
    double adding_seconds = 0;
    double selecting_seconds = 0;
  };

  Shard(const OptimizerSpec& optimizer, int index, CpuDevice& device,
        std::unique_ptr<BlockStore> store);
  Status CheckHeld(size_t id, ArrayKind array) const;
  // Adds the waiting pushes, and then `arriving`, to the blocks before `end`. With `step`, it also
  // selects the update for those of the blocks that have none yet.
  void Pass(std::span<PushDeltas* const> arriving, size_t end, const OptimizerStep* step);
  void AddToBlock(size_t place, std::span<PushDeltas* const> pushes, Delta& scratch);
  void AddWaiting();
  void NoteJobStep(int64_t step);
  // Returns the update from block `begin` to the last that is selected.
  Payload EncodeFrom(size_t begin);

  OptimizerSpec optimizer_;
  int index_;
  CpuDevice* device_;
  std::unique_ptr<BlockStore> store_;
  int64_t weights_;
  std::vector<Scratch> scratch_;  // by thread
  CompressStats stats_;
  int64_t optimizer_steps_ = 0;
  double aggregate_seconds_ = 0;
  double publish_seconds_ = 0;

  std::vector<PushDeltas> waiting_;  // aggregated, and not yet added to every block
  int64_t waiting_bytes_ = 0;
  DeltaSet update_;
  size_t selected_ = 0;
  bool unapplied_ = false;  // `update_` is finished, and the weights lack it

  // These cover the pushes since the last update.
  bool aggregated_ = false;
  std::optional<std::pair<int64_t, int64_t>> job_steps_;  // the least and the greatest
  double share_ = 0;
  double rate_ = 0;  // the sum of share x rate
};

}  // namespace weir
