#pragma once

#include "common/protocol/outbox.h"

namespace weir {

// Asks a peer for a series of RowData, a window at a time, and recognises the answers.
class RowDownload {
 public:
  RowDownload(PeerId peer, uint64_t tag, std::vector<TableMark> since = {})
      : peer_(peer), tag_(tag), since_(std::move(since)) {}

  void AskMore(Outbox& outbox) {
    for (; !done_ && asked_ < received_ + kRowDataWindow; ++asked_)
      outbox.Send(peer_, RowFetch{tag_, asked_, asked_ == 0 ? since_ : std::vector<TableMark>()});
  }

  // Returns false for data that is not the next of this series.
  bool Accept(const RowData& data) {
    if (done_ || data.tag != tag_ || data.index != received_) return false;
    ++received_;
    done_ = data.last();
    return true;
  }

  bool done() const { return done_; }

 private:
  PeerId peer_;
  uint64_t tag_;
  std::vector<TableMark> since_;
  int64_t asked_ = 0;
  int64_t received_ = 0;
  bool done_ = false;
};

}  // namespace weir
