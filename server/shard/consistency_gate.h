#pragma once

#include <deque>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// The consistency rules on a shard: which push is folded next, and when an update is due.
class ConsistencyGate {
 public:
  explicit ConsistencyGate(const ConsistencySpec& consistency) : consistency_(consistency) {}

  // The pushes of a seat that has gone are dropped, unless they are folded already.
  void Follow(const std::vector<Participant>& participants);

  // Returns false for a push that came before, or whose seat has gone; fails for one that breaks
  // the order or the window.
  StatusOr<bool> Accept(uint64_t worker, const Push& push);

  struct QueuedPush {
    uint64_t worker;
    Push push;
  };
  // The next push to fold, which then counts as folded. In sync they come in the order of slot_of,
  // so that the sums are the same bits in every run.
  std::optional<QueuedPush> NextToAggregate();

  bool UpdateDue() const;
  // Acknowledges everything folded.
  void Publish();

  // Fills in the update's ticket, acknowledgement and clock for one worker.
  void Address(uint64_t worker, Update& update) const;

  bool participating(uint64_t worker) const { return Find(worker) != nullptr; }
  size_t participants() const { return slot_states_.size(); }
  // Every seat's push for this step is acknowledged.
  int64_t clock() const { return clock_; }

 private:
  struct SlotState {
    Participant participant;
    int64_t aggregated;
    int64_t acked;
    std::deque<Push> queued;  // within the window
  };

  const SlotState* Find(uint64_t worker) const;
  int64_t Least(int64_t SlotState::*step) const;

  ConsistencySpec consistency_;
  std::vector<SlotState> slot_states_;
  std::map<uint64_t, size_t> slot_of_;
  size_t pending_ = 0;  // pushes folded since the last update
  int64_t clock_ = 0;
};

}  // namespace weir
