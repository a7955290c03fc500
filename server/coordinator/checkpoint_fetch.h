#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/protocol/outbox.h"

namespace weir {

// One checkpoint on its way from the shards to the shelf, no faster than the disk takes it.
class CheckpointFetch {
 public:
  // Without a shelf it is done at once. `checkpoints` and `outbox` must outlive the gatherer.
  CheckpointFetch(const Job& job, Barrier barrier, CheckpointInfo info,
                  CheckpointStore* checkpoints, Outbox& outbox);

  const Barrier& barrier() const { return barrier_; }
  // Until the last array has come, the position and totals may change.
  CheckpointInfo& info() { return info_; }

  // The shard at `peer` has its state at the mark.
  void OnSnapshot(int shard, PeerId peer, const ShardState& shard_state);
  // Returns whether it was one that is wanted.
  bool OnData(int shard, const BlockData& data);

  // Asks for more. In the end, returns the file's path or why there is none.
  std::optional<StatusOr<std::string>> Advance();

  // All arrays have come, so the shards are no longer needed.
  bool fetched() const;
  std::vector<int> MissingShards() const;

 private:
  struct Source {
    std::optional<PeerId> peer;
    std::vector<Fetch> wanted;
    size_t asked = 0;
    size_t received = 0;
  };

  Barrier barrier_;
  CheckpointInfo info_;
  CheckpointStore* checkpoints_;
  Outbox& outbox_;
  std::vector<Block> blocks_;
  std::vector<Source> sources_;
  bool counted_steps_ = false;
  bool committed_ = false;
};

}  // namespace weir
