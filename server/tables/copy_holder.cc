#include "server/tables/copy_holder.h"

namespace weir {

bool CopyHolder::Accept(PeerId peer, uint64_t term) {
  if (term != 0 && term < state_.term) return false;
  CutLink();
  owner_ = peer;
  outbox_.Send(peer, state_);
  return true;
}

void CopyHolder::CutLink() {
  if (const std::optional<PeerId> owner = std::exchange(owner_, std::nullopt))
    outbox_.Cut(*owner, "the copy of its rows has another owner");
  scan_.reset();
}

void CopyHolder::OnGone(PeerId peer) {
  if (peer != owner_) return;
  owner_.reset();
  scan_.reset();
}

Status CopyHolder::Handle(PeerId peer, const Message& message, bool full) {
  if (peer != owner_) return OkStatus();
  if (const auto* fetch = std::get_if<RowFetch>(&message)) {
    if (fetch->index == 0) scan_.emplace(store_.tables());
    if (!scan_) return Failed("it fetched rows out of turn");
    RowData data = scan_->Next();
    data.tag = fetch->tag;
    data.index = fetch->index;
    outbox_.Send(peer, std::move(data));
    return OkStatus();
  }
  const auto* data = std::get_if<RowData>(&message);
  if (data == nullptr || data->tag < state_.term) return Failed("it may not change the copy");
  scan_.reset();
  if (data->replaces) {
    store_.Clear();
    state_.marks.clear();
  }
  state_.term = data->tag;
  WEIR_TRY(store_.Put(*data));
  if (data->last()) state_.marks = data->marks;
  outbox_.Send(peer, CopyState{.full = state_.full = full});
  return OkStatus();
}

}  // namespace weir
