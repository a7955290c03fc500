#pragma once

#include <bitset>
#include <deque>
#include <vector>

#include "worker/client/replica.h"

namespace weir {

// One incarnation of a worker: its request to take part in training and, once the coordinator has
// admitted it, its steps, leases and acknowledgements. It decides when the worker may take a step.
//
// A worker that stops taking part replaces this object with the next incarnation. That drops its
// unacknowledged pushes, which are never sent again.
class Participation {
 public:
  // `job` must outlive the participation.
  explicit Participation(const Job& job)
      : job_(&job), rules_(job.consistency), shards_(job.cluster.shards) {}
  Participation Next() const;

  uint64_t incarnation() const { return incarnation_; }
  // The previous incarnation's last step that every shard acknowledged.
  int64_t done_before() const { return done_before_; }
  // Whether the coordinator has admitted this incarnation.
  bool admitted() const { return admitted_; }
  // The worker's slot, or the one that it last had.
  int64_t slot() const { return slot_; }

  // Whether the changes to exact tensors of a step that begins now may count. A worker that moves
  // up to slot 0 must first have every change of the worker before it, because changes to the limbs
  // of one element cannot be added.
  bool MayLead() const { return slot_ == 0 && Acked() >= leads_after_; }

  // Looks for this incarnation in the membership. Returns whether it is there.
  bool OnMembership(const Membership& membership, uint64_t worker);
  // Takes the acknowledgement, clock and leases from an update that is addressed to this
  // incarnation. `samples` is the size of an epoch.
  Status OnUpdate(int shard, const Update& update, int64_t samples, Replica& replica);

  // Whether there is a lease, and the consistency mode allows the next step.
  bool MayStep() const;
  std::optional<Lease> NextLease() const;
  Lease TakeLease();
  // Counts a push. `has_work` is false for one that is empty only because its lease was.
  void NotePush(bool has_work);
  // Makes the coordinator's latest window apply, and returns it. The shards judge by a worker's
  // last push whether it waits, so call this only for a push that will name the result.
  int64_t AdoptWindow();
  // How many steps' batches a script should hold, so that it does not wait for a round trip.
  int64_t StepsToPrefetch() const;
  // The steps with work that shard 0 has not acknowledged, which the job's progress does not count.
  int64_t UncountedSteps() const;

  // The last step that was pushed.
  int64_t step() const { return step_; }
  // The last step that every shard has acknowledged.
  int64_t Acked() const;
  // The number of steps by which this worker is ahead of the slowest participant.
  int64_t Staleness() const;
  // The clock that a shard must have reached before this worker may begin `step`.
  int64_t ClockBefore(int64_t step) const {
    return rules_.mode == Mode::kAsync ? 0 : step - rules_.window();
  }
  // Whether every shard has acknowledged all pushes that had work.
  bool settled() const;

 private:
  // What one shard has said to this incarnation.
  struct ShardProgress {
    std::optional<int64_t> clock;  // nothing until the first update
    int64_t acked = 0;
  };

  int64_t Clock() const;
  int64_t CountWorkInLast(int64_t steps) const;

  const Job* job_;
  ConsistencySpec rules_;  // with the present window
  int64_t told_window_ = 0;
  uint64_t incarnation_ = 1;
  int64_t done_before_ = 0;
  bool admitted_ = false;
  int64_t slot_ = 0;
  int64_t leads_after_ = 0;  // the first step that it pushed after moving up to slot 0
  int64_t step_ = 0;
  int64_t last_step_with_work_ = 0;
  std::bitset<128> had_work_;  // of the latest pushes, the newest first; longer than any window
  std::vector<ShardProgress> shards_;
  std::deque<Lease> leases_;
};

}  // namespace weir
