#include "server/tables/copy_link.h"

namespace weir {

void CopyLink::Begin(RowStore& store, bool refills) {
  Cut("the job has begun a new generation");
  store_ = &store;
  refills_ = refills;
  inherited_.reset();
}

void CopyLink::Cut(const std::string& reason) {
  ForgetLink();
  if (reconnect_.linked() && !std::exchange(cut_, true)) outbox_.Cut(peer_, reason);
}

void CopyLink::ForgetLink() {
  held_.reset();
  download_.reset();
  scan_.reset();
  unacknowledged_ = 0;
  current_ = false;
}

void CopyLink::Advance(uint64_t term, const std::function<Hello()>& hello, double now) {
  term_ = term;
  if (store_ == nullptr) return;
  if (hello && reconnect_.Due(now)) outbox_.Send(peer_, hello());
  if (download_) download_->AskMore(outbox_);
  if (held_ && !refills_ && term_ != 0 && !current_) CatchUp(*held_);
}

// Only the changes are sent to a copy that this process has written, or from which it was refilled.
// Any other copy may hold changes that this store never had, and is replaced.
void CopyLink::CatchUp(const CopyState& held) {
  if (!scan_) {
    const bool inherited =
        inherited_ && inherited_->term == held.term && inherited_->marks == held.marks;
    const bool continues = !held.marks.empty() && (held.term == term_ || inherited);
    scan_.emplace(store_->tables());
    if (continues) scan_->SkipUnchanged(held.marks);
    RowData first = scan_->Next();
    first.replaces = !continues;
    SendOne(std::move(first));
  }
  while (!scan_->done() && unacknowledged_ < kRowDataWindow) SendOne(scan_->Next());
  current_ = scan_->done() && unacknowledged_ == 0;
}

void CopyLink::SendOne(RowData data) {
  data.tag = term_;
  ++unacknowledged_;
  outbox_.Send(peer_, std::move(data));
}

void CopyLink::Send(std::vector<RowData> changes) {
  for (RowData& data : changes) SendOne(std::move(data));
}

bool CopyLink::Handle(const Message& message) {
  if (std::holds_alternative<Lost>(message)) {
    ForgetLink();
    reconnect_.Lose();
    cut_ = false;
    return false;
  }
  if (cut_ || store_ == nullptr) return false;
  if (const auto* data = std::get_if<RowData>(&message)) return OnRows(*data);
  const auto* state = std::get_if<CopyState>(&message);
  const bool catches_up = state != nullptr && held_ && !current_;
  state != nullptr ? OnState(*state) : Cut("it has left");
  return catches_up;
}

void CopyLink::OnState(const CopyState& state) {
  holder_full_ = state.full;
  if (held_) {
    unacknowledged_ = std::max<int64_t>(unacknowledged_ - 1, 0);
    return;
  }
  held_ = state;
  if (!refills_ || state.marks.empty()) return;
  store_->Clear();
  download_.emplace(peer_, state.term);
}

bool CopyLink::OnRows(const RowData& data) {
  if (!download_ || !download_->Accept(data)) return false;
  if (const Status put = store_->Put(data); !put.ok()) {
    Cut(Reason(put));
    return false;
  }
  if (data.last()) {
    refills_ = false;
    inherited_ = held_;
  }
  return true;
}

}  // namespace weir
