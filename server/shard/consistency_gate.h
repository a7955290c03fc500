#pragma once

#include <deque>
#include <map>
#include <vector>

#include "common/protocol/messages.h"
#include "server/shard/push_deltas.h"

namespace weir {

// Applies the consistency mode on one shard. It queues each participant's pushes, chooses the
// pushes to aggregate next, and says when an update is due. It never reads a payload.
//
// The worker's side of the same rules is Participation::MayStep. Both use ConsistencySpec.
class ConsistencyGate {
 public:
  explicit ConsistencyGate(const ConsistencySpec& consistency) : consistency_(consistency) {}

  // Takes a new list of participants. The queued pushes of a participant that has gone are dropped,
  // except one that carries a relay's sum, which has the changes of other participants too.
  void SetParticipants(const std::vector<Participant>& participants);

  // Returns the place for the deltas of a participant's next push. Returns null for a duplicate, or
  // if the sender is no longer a participant. Fails if the push skips a step or exceeds the window.
  StatusOr<PushDeltas*> Arriving(uint64_t worker, uint64_t incarnation, int64_t step);
  // Queues the push whose deltas have all been put there.
  void Accept(uint64_t worker, const Push& push);

  struct QueuedPush {
    uint64_t worker = 0;
    Push push;
    PushDeltas deltas;
  };
  // Removes and returns the pushes to aggregate now. In sync mode they come in the order of slots,
  // so that their sum has the same bits in every run, unless `in_any_order` is set.
  std::vector<QueuedPush> TakeReady(bool in_any_order = false);

  // In sync mode, returns the deltas of the round's pushes that are not yet aggregated, in the
  // order of slots. It returns none unless every one of them has arrived beyond the first `blocks`.
  std::vector<PushDeltas*> ArrivedBeyond(size_t blocks);
  // Whether some participant has sent anything that no update has acknowledged.
  bool AnyUnacknowledged() const;

  bool UpdateDue() const;
  // Call when an update is published. Every push aggregated so far then counts as acknowledged.
  void AcknowledgeAll();

  // Fills in the update's incarnation, acknowledgement and clock for one worker.
  void Address(uint64_t worker, Update& update) const;

  bool participating(uint64_t worker) const { return Find(worker) != nullptr; }
  bool participating(uint64_t worker, uint64_t incarnation) const;
  size_t participants() const { return slot_states_.size(); }
  // The last step for which the pushes of all participants are acknowledged.
  int64_t clock() const { return clock_; }

 private:
  struct SlotState {
    Participant participant;
    ConsistencySpec rules;          // with the window of its last push
    int64_t aggregated;             // its last step that has been aggregated
    int64_t acked;                  // its last step that an update has acknowledged
    std::deque<QueuedPush> queued;  // at most one window of pushes
    PushDeltas arriving;            // of the push after those
  };

  const SlotState* Find(uint64_t worker) const;
  int64_t Least(int64_t SlotState::*step) const;

  ConsistencySpec consistency_;
  std::vector<SlotState> slot_states_;
  std::map<uint64_t, size_t> slot_of_;  // by worker id
  std::vector<QueuedPush> kept_sums_;   // whose participants have gone
  size_t pending_ = 0;                  // pushes aggregated since the last update
  int64_t clock_ = 0;
};

}  // namespace weir
