#pragma once

#include <memory>

#include "common/params/block_store.h"
#include "common/protocol/messages.h"

namespace weir {

// The arrays of one shard and the arithmetic on them: its blocks of the model, their residual and,
// with `placement: shard`, the optimizer's state. It knows nothing of workers or of consistency.
class Shard {
 public:
  // `device` must outlive the shard.
  static StatusOr<Shard> Create(const Job& job, const Manifest& manifest, int index,
                                Device& device);

  // Adds a push to the residual, or to the gradient if the optimizer runs here. The time taken is
  // proportional to the push's entries. A malformed push fails and changes nothing.
  Status Aggregate(const Push& push);

  // Moves the largest entries of the residual to the weights, and returns them as the payload of an
  // update. Returns an empty payload if no push was aggregated since the last call.
  StatusOr<Payload> UpdateWeights();

  // The checksums to send with the update of this number: one block's in every 16th update.
  std::vector<Checksum> ChecksumDue(uint64_t number);
  std::vector<Checksum> AllChecksums();

  // Both fail for an array that the shard does not hold.
  StatusOr<Payload> Read(size_t id, ArrayKind array);
  Status Write(const BlockData& data);

  const std::vector<size_t>& ids() const { return store_->ids_of(index_); }
  int index() const { return index_; }
  int64_t weights() const { return weights_; }
  int64_t bytes() const { return weights_ * int64_t{sizeof(float)}; }
  int64_t optimizer_steps() const { return optimizer_steps_; }
  void set_optimizer_steps(int64_t steps) { optimizer_steps_ = steps; }
  const CompressStats& stats() const { return stats_; }
  // The total time spent in Aggregate and in UpdateWeights. No decision depends on it.
  double aggregate_seconds() const { return aggregate_seconds_; }
  double publish_seconds() const { return publish_seconds_; }

 private:
  Shard(const OptimizerSpec& optimizer, int index, std::unique_ptr<BlockStore> store)
      : optimizer_(optimizer),
        index_(index),
        store_(std::move(store)),
        weights_(store_->weights_of(index)) {}
  Status CheckHeld(size_t id, ArrayKind array) const;

  OptimizerSpec optimizer_;
  int index_;
  std::unique_ptr<BlockStore> store_;
  int64_t weights_;
  DeltaSet deltas_;  // kept between calls only for its memory
  CompressStats stats_;
  int64_t optimizer_steps_ = 0;
  double aggregate_seconds_ = 0;
  double publish_seconds_ = 0;

  // These cover the pushes since the last call of UpdateWeights.
  bool aggregated_ = false;
  double share_ = 0;
  double rate_ = 0;  // the sum of share x rate
};

}  // namespace weir
