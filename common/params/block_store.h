#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/job/job.h"
#include "common/params/blocks/budget.h"
#include "common/params/device/candidate_set.h"
#include "common/params/device/device.h"

namespace weir {

// What the last release did, over all blocks.
struct CompressStats {
  double threshold = 0;  // the blocks' thresholds, averaged by entries sent
  double density = 0;    // entries sent over weights
  double residual_norm = 0;
  double sparse_squares = 0;  // of the entries sent
  StepSums sums;              // if they are not finite, nothing was released
};

// The mechanism that workers and shards share: blocks of weights, each with a residual that the
// optimizer or incoming deltas fill, and from which a rule releases deltas. A worker's store has
// every block and releases pushes; a shard's has its own blocks and releases updates.
class BlockStore {
 public:
  using Array = float* BlockArrays::*;
  static constexpr int kAllShards = -1;

  // Holds the blocks of `shard`, or a worker's for kAllShards, at their first weights. A script's
  // store takes those from its `tensors`, which are on the device and serve as the lookahead.
  static StatusOr<std::unique_ptr<BlockStore>> Create(const Job& job, const Manifest& manifest,
                                                      int shard, Device& device,
                                                      std::span<float* const> tensors = {});

  // What Create allocates for each weight.
  static int BytesPerWeight(const Job& job, bool worker);

  // What a checkpoint needs of a shard, or of a worker, whose weights are the shards'.
  static std::vector<ArrayKind> SavedArrays(const Job& job, bool worker);

  // All of the model's blocks, by id.
  std::span<const Block> blocks() const { return blocks_; }
  bool holds(size_t id) const { return id < blocks_.size() && place_[id] != kAbsent; }
  // A tensor's blocks are adjacent in a worker's arrays.
  const BlockArrays& arrays(size_t id) const { return arrays_[place_[id]]; }
  const std::vector<size_t>& ids_of(int shard) const { return groups_[shard].ids; }

  int64_t weights_of(int shard) const;

  // For the releases from now on. Fails for a ratio that no job could have.
  Status SetRatio(double ratio);

  // Runs the optimizer and the rules over every block. Fails if the residual is no longer finite.
  StatusOr<CompressStats> Compress(const OptimizerStep& step);

  // Replaces one shard's deltas, which Compress also does, with those in `payload`.
  Status Decode(int shard, std::string_view payload);
  std::string Encode(int shard) const;
  // array += sign x one shard's deltas.
  void Apply(int shard, Array array, float sign = 1);

  // Sets the lookahead to weights + residual, after the step's share of a script's move.
  Status Rebase(const OptimizerStep& step = {});
  // Sets it to the weights.
  void ShowWeights();

  // An array of a block as float32 bytes. Write refuses values that are not finite.
  bool has(ArrayKind array) const;
  std::string Read(size_t id, ArrayKind array);
  Status Write(size_t id, ArrayKind array, std::string_view bytes);
  uint64_t Checksum(size_t id);

 private:
  static constexpr size_t kAbsent = ~size_t{0};

  // One shard's blocks. Its deltas are adjacent, from `first`, in the order of `ids`.
  struct Group {
    std::vector<size_t> ids;
    std::vector<uint32_t> sizes;
    size_t first = 0;
  };

  explicit BlockStore(Device& device) : device_(device) {}
  void SetRules(double ratio);
  Status Allocate(std::span<const Array> arrays);
  void SetFirstWeights(const Job& job, const Manifest& manifest, std::span<float* const> tensors);

  Device& device_;
  bool scripted_ = false;
  Manifest manifest_;  // its tensors alone
  CompressionSpec compression_;
  Direction direction_ = Direction::kPush;
  std::vector<Block> blocks_;
  std::vector<size_t> place_;  // by id: the index into the four tables below
  std::vector<BlockArrays> arrays_;
  std::vector<Delta> deltas_;
  std::vector<BlockStats> stats_;
  std::vector<CandidateSet> candidate_sets_;
  std::vector<Group> groups_;
  DeviceArray<float> memory_;
  std::vector<Addition> additions_;
};

uint64_t ChecksumOf(std::string_view bytes);

}  // namespace weir
