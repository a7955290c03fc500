#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/params/blocks/budget.h"
#include "common/params/blocks/turns.h"
#include "common/params/delta_set.h"
#include "common/params/device/candidate_set.h"
#include "common/params/device/cpu_select.h"
#include "common/params/device/device.h"
#include "common/params/group_spec.h"

namespace weir {

// What one call of Compress did, over all blocks.
struct CompressStats {
  double threshold = 0;  // the blocks' thresholds, averaged by entries sent
  double density = 0;    // entries sent divided by weights
  double residual_norm = 0;
  double sparse_squares = 0;  // the sum of the squares of the entries sent
  // A block's change is the norm of its residual before the delta left it. Only blocks of trained
  // weights count, and so no buffer of a script.
  double largest_change = 0;
  size_t largest_block = 0;
  size_t reported = 0;  // the number of first blocks that were reported as early parts
  StepSums sums;        // if these are not finite, no state changed and the deltas mean nothing
};

// Blocks of weights on a device, each with a residual. The optimizer or incoming deltas add to the
// residual, and Compress moves its largest entries out as deltas. Workers and shards both use this
// class: a worker's deltas become its pushes, and a shard's deltas become its updates.
//
// One thread at a time may use a store.
class BlockStore {
 public:
  static constexpr int kAllShards = -1;

  // Makes the store of `shard`, or a worker's store for kAllShards, with the first weights. A
  // script passes its own `tensors` on the device. They give the first weights and then serve as
  // the local weights. `device` and `tensors` must outlive the store.
  static StatusOr<std::unique_ptr<BlockStore>> Create(const Job& job, const Manifest& manifest,
                                                      int shard, Device& device,
                                                      std::span<float* const> tensors = {});

  // The bytes of device memory that Create would allocate for a worker.
  static size_t WorkerBytes(const Job& job, const Manifest& manifest, Device& device);

  // All of the model's blocks by id, including those that this store does not hold.
  std::span<const Block> blocks() const { return blocks_; }
  bool holds(size_t id) const { return id < blocks_.size() && index_[id] != kAbsent; }
  // In a worker's store, the blocks of one tensor are adjacent in each array.
  const BlockArrays& arrays(size_t id) const { return arrays_[index_[id]]; }
  BlockRange blocks_of(int shard) const { return {shards_[shard].places, shards_[shard].sizes}; }
  const std::vector<size_t>& ids_of(int shard) const { return shards_[shard].ids; }
  int64_t weights_of(int shard) const;
  const TensorInfo& tensor_of(size_t id) const { return manifest_.tensors[blocks_[id].tensor]; }

  // Sets the compression ratio for later calls of Compress. Fails for one that no job could have.
  Status SetRatio(double ratio);
  static Status CheckRatio(double ratio);
  // The most bytes that the deltas of all blocks take at the present ratio. With turns, this holds
  // on average.
  size_t most_encoded_bytes() const { return most_encoded_bytes_; }

  // With compression.turns, its owner advances this clock before each Compress, or before the first
  // CompressBlock of an update.
  TurnClock& turns() { return turns_; }
  // Shrinks the residuals of the blocks that have had their turn in `deltas`. Compress does this
  // itself.
  void EndTurns(const DeltaSet& deltas);

  // Runs the optimizer into the residual of every block, and moves what the block's rule selects to
  // `deltas`. Fails if the residual is no longer finite. In a worker's store, the ends of `early`
  // are ids of blocks. No part is reported once a block's residual has stopped being finite, or its
  // change has exceeded `most_change`.
  StatusOr<CompressStats> Compress(const OptimizerStep& step, DeltaSet& deltas,
                                   const EarlyParts& early = {}, double most_change = HUGE_VAL);
  // The largest norm of a block of trained weights.
  StatusOr<double> LargestWeightNorm();
  // These two do the same for a store in host memory, whose owner goes through the blocks itself.
  // Different threads may compress different blocks at the same time.
  void CompressBlock(size_t place, const OptimizerStep& step, Selector& selector, Delta& delta);
  StatusOr<CompressStats> Summarize(const DeltaSet& deltas) const;

  // Adds `sign` times the set's deltas to these arrays of these blocks.
  void Apply(const DeltaSet& set, BlockRange blocks, std::initializer_list<ArrayMember> arrays,
             float sign = 1);
  // The same for deltas that are in the order of `blocks`, and may cover only the first of them.
  void ApplyInOrder(std::span<const Delta> deltas, BlockRange blocks,
                    std::initializer_list<ArrayMember> arrays);

  // Sets the local weights to weights + residual. For a script, `step` first adds its share of the
  // optimizer's move to the residual.
  Status Rebase(const OptimizerStep& step = {});
  // Makes Rebase and Compress treat every tensor that is not thresholded as they treat exact ones.
  void IgnoreMovesOfUnthresholded();
  // Sets the residual and the optimizer's state to zero.
  void ClearOwnState();
  // Sets the local weights to the weights.
  void ResetLocalWeights();

  // Read and Write copy one array of a block as float32 bytes. Write refuses bytes of another
  // length. It also refuses values that are not finite, except in the optimizer's squares.
  bool has(ArrayKind array) const;
  std::string Read(size_t id, ArrayKind array);
  Status Write(size_t id, ArrayKind array, std::string_view bytes);
  // Writes all weights of a worker's store, from tensors on the host in the manifest's order.
  Status WriteWeights(std::span<const std::vector<float>> tensors);
  uint64_t Checksum(size_t id);

 private:
  static constexpr size_t kAbsent = ~size_t{0};

  struct ShardBlocks {
    std::vector<size_t> ids;
    std::vector<size_t> places;
    std::vector<uint32_t> sizes;
  };

  BlockStore(const Job& job, const Manifest& manifest, int shard, Device& device);
  const GroupSpec& GroupOf(size_t id) const;
  void SetRules(double ratio);
  bool Waits(size_t place) const;
  bool HadTurn(size_t place, const Delta& delta) const;
  void QueueAdditions(const Delta& delta, size_t place, std::initializer_list<ArrayMember> arrays,
                      float sign);
  size_t CountValues() const;
  Status Allocate();
  void SetFirstWeights(const Job& job, const Manifest& manifest, std::span<float* const> tensors);

  Device& device_;
  bool scripted_;
  Manifest manifest_;  // only its tensors are filled in
  CompressionSpec compression_;
  Direction direction_;
  std::vector<GroupSpec> groups_;  // by GroupKind
  std::vector<Block> blocks_;
  std::vector<ShardBlocks> shards_;
  size_t most_encoded_bytes_ = 0;
  TurnClock turns_;
  int64_t turn_period_ = 1;

  // The tables have one entry for each block that the store holds, in the order of ids.
  std::vector<size_t> index_;  // from a block's id to its place in the tables, or kAbsent
  std::vector<size_t> ids_;
  std::vector<BlockArrays> arrays_;  // a block that takes turns has the rule of its turn
  std::vector<bool> takes_turns_;
  std::vector<BlockStats> stats_;
  std::vector<float>
      thresholds_;  // of each waiting block's last turn, where its next search starts
  std::vector<bool> trained_;
  std::vector<CandidateSet> candidate_sets_;

  DeviceArray<float> memory_;
  // These are kept so that a step allocates nothing.
  std::vector<Addition> additions_;
  std::vector<BlockArrays> chosen_;
};

uint64_t ChecksumOf(std::string_view bytes);

}  // namespace weir
