#pragma once

#include "common/protocol/outbox.h"
#include "server/tables/row_store.h"

namespace weir {

// Keeps the copy of the previous shard's rows. That shard calls, sends each change before it
// acknowledges it, and fetches all rows when it has been restarted. CopyLink is the other end.
class CopyHolder {
 public:
  // `pool` and `outbox` must outlive the holder.
  CopyHolder(std::vector<TableSpec> specs, int shards, ThreadPool& pool, Outbox& outbox)
      : store_(std::move(specs), shards, pool), outbox_(outbox) {}

  // Makes `peer` the owner's link, and cuts an earlier one. Returns false instead if the caller is
  // a process that a newer one has replaced. `term` is 0 for an owner without weights.
  bool Accept(PeerId peer, uint64_t term);
  void OnGone(PeerId peer);
  void CutLink();

  // `full` is whether this process lacks the memory for new rows. Fails if the owner has broken the
  // protocol.
  Status Handle(PeerId peer, const Message& message, bool full);

  const RowStore& store() const { return store_; }
  bool complete() const { return !state_.marks.empty(); }

 private:
  RowStore store_;
  Outbox& outbox_;
  std::optional<PeerId> owner_;
  CopyState state_;
  std::optional<RowScan> scan_;  // for an owner that fetches its rows
};

}  // namespace weir
