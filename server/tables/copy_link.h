#pragma once

#include "common/protocol/calling.h"
#include "common/protocol/row_download.h"
#include "server/tables/row_store.h"

namespace weir {

// A shard's link to the next shard, which keeps the copy of its rows (CopyHolder). A shard without
// rows refills from there. It then brings the copy up to date, and sends it each step's changes.
// The store must not change unless the link is settled().
class CopyLink {
 public:
  // `outbox` must outlive the link.
  CopyLink(PeerId peer, Outbox& outbox) : peer_(peer), outbox_(outbox) {}

  // Starts afresh with this store, which must outlive its use. With `refills`, it is empty and gets
  // the copy's rows.
  void Begin(RowStore& store, bool refills);

  // `term` is 0 until the shard has its weights and its rows. `hello` makes the Hello, and is null
  // while the shard may not call.
  void Advance(uint64_t term, const std::function<Hello()>& hello, double now);
  // Returns whether the message has brought a refill or a catching up forward.
  bool Handle(const Message& message);

  // Sends the changes of one step.
  void Send(std::vector<RowData> changes);

  bool refilling() const { return refills_; }
  // Whether the rows are wanted from a copy that does not have them.
  bool rows_lost() const { return refills_ && held_ && held_->marks.empty(); }
  // Whether the copy lacks at most the last step's changes.
  bool current() const { return current_; }
  bool settled() const { return current_ && unacknowledged_ == 0; }
  bool holder_full() const { return holder_full_; }

 private:
  void OnState(const CopyState& state);
  bool OnRows(const RowData& data);
  void CatchUp(const CopyState& held);
  void SendOne(RowData data);
  void Cut(const std::string& reason);
  void ForgetLink();

  PeerId peer_;
  Outbox& outbox_;
  RowStore* store_ = nullptr;
  ReconnectTimer reconnect_;
  bool refills_ = false;
  uint64_t term_ = 0;
  std::optional<CopyState> inherited_;  // the state of the copy from which the store was refilled
  bool holder_full_ = false;

  // These last as long as one link.
  bool cut_ = false;               // messages are ignored until it is lost
  std::optional<CopyState> held_;  // the answer to the Hello
  std::optional<RowDownload> download_;
  std::optional<RowScan> scan_;  // of the rows that the copy lacks
  int64_t unacknowledged_ = 0;
  bool current_ = false;
};

}  // namespace weir
