#pragma once

#include <deque>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// The consistency rules on a shard: which push is folded next, and when an update is due.
class Pacer {
 public:
  Pacer(const ConsistencySpec& consistency, size_t workers);

  // Takes a worker's push. Returns false for one that came before; fails for one that breaks the
  // order or the window.
  StatusOr<bool> Accept(size_t slot, const Push& push);
  void MarkIdle(size_t slot) { workers_[slot].idle = true; }
  void MarkApplied(size_t slot, uint64_t number);

  struct Turn {
    size_t slot;
    Push push;
  };
  // The next push to fold, which then counts as folded. In sync they come in the order of slots,
  // so that the sums are the same bits in every run.
  std::optional<Turn> NextToFold();

  bool UpdateDue() const;
  // Fills in the next update's number, acks, clock and `final`, given its payload.
  void Publish(Update& update);

  const std::vector<int64_t>& acked() const { return acked_; }
  bool frozen() const { return frozen_; }

  // The slots on which progress depends now.
  std::vector<size_t> Laggards() const;

 private:
  struct Worker {
    std::deque<Push> unfolded;  // within the window
    bool idle = false;
    uint64_t applied = 0;
  };

  bool active(size_t slot) const {
    return !workers_[slot].idle || !workers_[slot].unfolded.empty();
  }
  size_t ActiveCount() const;
  int64_t Clock() const;
  uint64_t number() const { return forgotten_ + backlog_.size(); }

  ConsistencySpec consistency_;
  std::vector<Worker> workers_;
  std::vector<int64_t> folded_;
  std::vector<int64_t> acked_;
  size_t pending_ = 0;  // pushes folded since the last update
  int64_t published_clock_ = 0;
  bool frozen_ = false;

  std::deque<int64_t> backlog_;  // the size of each update that some worker may not have applied
  uint64_t forgotten_ = 0;       // the updates before those
  int64_t backlog_bytes_ = 0;
};

}  // namespace weir
