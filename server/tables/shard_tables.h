#pragma once

#include "server/tables/copy_holder.h"
#include "server/tables/copy_link.h"

namespace weir {

// Everything that one shard has of a job's tables: its own rows, where they come from, their copy
// on the next shard, and the copy that it keeps for the previous one. For a job without tables it
// holds nothing, and is always loaded() and settled().
class ShardTables {
 public:
  // `job`, `pool` and `outbox` must outlive it.
  ShardTables(const Job& job, int index, ThreadPool& pool, Outbox& outbox);

  // Does nothing for the generation that it already has. Otherwise it drops all rows, and gets its
  // own from the checkpoint or from their copy, as the origin says.
  Status OnRunInfo(const RunInfo& run_info);
  void OnCoordinatorLost();
  // Takes rows of the checkpoint. Returns whether it has asked for them.
  StatusOr<bool> OnCheckpointRows(const RowData& data);

  // Whether `peer` is this shard's link to the holder of its copy.
  bool IsCopyLink(PeerId peer) const { return peer == copy_peer_; }
  CopyLink& copy_link() { return copy_link_; }
  // These three are for the link that the previous shard has opened.
  bool AcceptOwner(PeerId peer, const Hello& hello);
  Status HandleOwner(PeerId peer, const Message& message);
  void OnGone(PeerId peer);

  // As for CopyLink::Advance.
  void Advance(uint64_t term, const std::function<Hello()>& hello, double now);

  // Runs one step of the optimizer, and sends the changes to the copy. Call it only when settled().
  Status Step(std::span<const PushedRows> pushes, RowScan* snapshot);

  bool any() const { return store_.has_value(); }
  // Only if any().
  RowStore& store() { return store_.value(); }
  const RowStore& store() const { return store_.value(); }
  // Null if this shard keeps no copy.
  const CopyHolder* holder() const { return holder_ ? &*holder_ : nullptr; }

  bool loaded() const { return !download_ && !lost_ && !(holder_ && copy_link_.refilling()); }
  // Whether its rows exist nowhere but in a checkpoint.
  bool lost() const { return lost_ || (holder_ && copy_link_.rows_lost()); }
  // Whether the copy is missing, or is still catching up.
  bool copying() const { return holder_ && !copy_link_.current(); }
  // Whether the copy has every change.
  bool settled() const { return !holder_ || copy_link_.settled(); }

  // The memory of its own rows and of the copy, and the limit on that.
  int64_t bytes() const;
  int64_t most_bytes() const { return most_bytes_; }

 private:
  bool full() const { return bytes() >= most_bytes_ - most_bytes_ / 20; }

  const Job& job_;
  int index_;
  ThreadPool& pool_;
  Outbox& outbox_;
  PeerId copy_peer_;
  int64_t most_bytes_;
  uint64_t generation_ = 0;
  std::optional<RowStore> store_;
  std::optional<RowDownload> download_;  // from the checkpoint, until it is complete
  bool lost_ = false;
  CopyLink copy_link_;
  std::optional<CopyHolder> holder_;
  bool warned_of_memory_ = false;
};

}  // namespace weir
