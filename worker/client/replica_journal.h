// Lets the other processes of a machine with several GPUs keep the weights of the one that holds
// the client. They repeat its arithmetic, and so need only the sparse messages.
#pragma once

#include <optional>
#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/payload.h"

namespace weir {

// One thing that a script's Replica has done to its arrays.
struct ReplicaChange {
  enum class Kind : uint8_t {
    kMove,           // `factor` of the script's move went to the residual, and the push came out
    kUpdate,         // the update was added to the weights and the local weights
    kAddToLocal,     // `factor` times the push was added to the local weights
    kRebase,         // the local weights became weights + residual
    kClearResidual,  // the residual became zero
  };
  Kind kind;
  float factor = 1;
  std::vector<Payload> payloads;  // by shard; any may be null, and later shards may be left out
};

// The changes since the last Take. It keeps nothing until the first Take.
class ReplicaJournal {
 public:
  // Whether Add keeps anything.
  bool active() const { return changes_.has_value(); }
  void Add(ReplicaChange change);
  void Add(ReplicaChange::Kind kind, float factor, int shard, const Payload& payload);
  // Call for a change that no ReplicaChange describes.
  void Invalidate() { changes_.reset(); }

  // Returns nothing if the followers have to copy the arrays instead.
  std::optional<std::vector<ReplicaChange>> Take();

 private:
  std::optional<std::vector<ReplicaChange>> changes_;
  size_t bytes_ = 0;
};

// The arrays of a process that follows a Replica. Its thresholded tensors get the same bits as the
// replica's, provided that its script makes the same moves. Its own changes to other tensors, such
// as BatchNorm's statistics, are replaced by those of the replica's script.
class ReplicaFollower {
 public:
  // As for Replica::Create.
  static StatusOr<ReplicaFollower> Create(const Job& job, const Manifest& manifest, Device& device,
                                          std::span<float* const> tensors);

  Status Repeat(const ReplicaChange& change);
  // Takes the result of ReadForFollower.
  Status WriteBlock(size_t id, std::string_view bytes);

  BlockStore& store() { return *store_; }

 private:
  Status RepeatMove(const ReplicaChange& move);

  Device* device_ = nullptr;
  std::unique_ptr<BlockStore> store_;
  std::vector<bool> thresholded_;  // by block
  DeltaSet deltas_;                // kept between calls only for its memory
};

// Returns all arrays of one block of a script's store.
std::string ReadForFollower(BlockStore& store, size_t id);

}  // namespace weir
