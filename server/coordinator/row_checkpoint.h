#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/protocol/row_download.h"

namespace weir {

// Copies the rows of one checkpoint from the shards' snapshots to a row file, no faster than the
// disk writes them.
class RowCheckpoint {
 public:
  // It fetches only the rows that have changed since `base`, unless that has no files or its later
  // files have outgrown its first. `checkpoints` and `outbox` must outlive it.
  RowCheckpoint(std::vector<TableSpec> tables, uint64_t id, int shards, SavedTables base,
                CheckpointStore& checkpoints, Outbox& outbox);

  // Call when the shard at `peer` has taken its snapshot.
  void OnSnapshot(int shard, PeerId peer);
  // Returns false, and ignores the data, unless it is the next that is expected from that shard.
  bool OnData(int shard, const RowData& data);
  void AskMore();

  bool Fetched(int shard) const { return downloads_[shard] && downloads_[shard]->done(); }
  // It is complete once every shard is Fetched.
  const SavedTables& saved() const { return saved_; }

 private:
  std::vector<TableSpec> tables_;
  uint64_t id_;
  SavedTables saved_;
  CheckpointStore& checkpoints_;
  Outbox& outbox_;
  std::vector<std::optional<RowDownload>> downloads_;  // by shard
};

}  // namespace weir
