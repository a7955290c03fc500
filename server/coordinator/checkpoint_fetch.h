#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/protocol/fetch_window.h"
#include "common/protocol/outbox.h"
#include "server/coordinator/row_checkpoint.h"

namespace weir {

// Copies one checkpoint from the shards' snapshots to the CheckpointStore. It fetches no faster
// than the disk writes, so only a few blocks, and those that fill the links, are in memory.
class CheckpointFetch {
 public:
  // If `checkpoints` is null, nothing is fetched. It and `outbox` must outlive this object.
  // `info.tables` are those of the last checkpoint, to which this one may add only the changes.
  CheckpointFetch(const Job& job, Barrier barrier, CheckpointInfo info,
                  CheckpointStore* checkpoints, Outbox& outbox);

  const Barrier& barrier() const { return barrier_; }
  // The caller may change the position and the totals until Commit.
  CheckpointInfo& info() { return info_; }

  // Call when the shard at `peer` has taken its snapshot for the barrier.
  void OnSnapshot(int shard, PeerId peer, const ShardState& shard_state);
  // Returns false, and ignores the data, unless it is the next array expected from that shard.
  bool OnData(int shard, const BlockData& data);
  bool OnData(int shard, const RowData& data) { return rows_ && rows_->OnData(shard, data); }

  // Asks for more arrays. Returns true once, when all have arrived and Commit is due.
  bool Advance();
  void Commit(std::vector<std::string> spared);
  // Once the checkpoint is written or has failed, returns its path or the failure.
  std::optional<StatusOr<std::string>> Result() const;
  void Tick(double now);

  // Whether some shard has reached the barrier.
  bool any_snapshot() const { return counted_steps_; }
  // Whether all arrays have arrived, so that the shards are no longer needed.
  bool fetched() const;
  std::vector<int> MissingShards() const;

 private:
  struct Source {
    std::optional<PeerId> peer;
    std::vector<Fetch> wanted;
    // It starts at half of the usual window, which leaves room for the pushes on shard 0's link.
    FetchWindow window{FetchWindow::kLeast / 2};
    size_t asked = 0;
    size_t received = 0;
  };

  Barrier barrier_;
  CheckpointInfo info_;
  CheckpointStore* checkpoints_;
  Outbox& outbox_;
  std::vector<Block> blocks_;
  std::vector<Source> sources_;
  std::optional<RowCheckpoint> rows_;
  bool counted_steps_ = false;
  bool committed_ = false;
};

}  // namespace weir
