#pragma once

#include <deque>
#include <map>
#include <vector>

#include "common/job/plan.h"
#include "common/protocol/messages.h"

namespace weir {

// The coordinator's seats and data cursor. It keeps every seat stocked with leases for all the
// steps that it may take unacknowledged, and one more to prepare. A position is dealt again only if
// its seat goes before every shard has acknowledged it.
class StepScheduler {
 public:
  StepScheduler(const Job& job, const Manifest& manifest, int64_t position);

  // The seat's first step is later than any that has been dealt, so nobody can take that step
  // before hearing of the seat.
  void Add(uint64_t worker, uint64_t incarnation);
  // Its steps up to `done` are acknowledged by every shard.
  void Remove(uint64_t worker, int64_t done = 0);
  void RemoveAll();
  const Participant* Find(uint64_t worker) const;
  std::vector<Participant> participants() const;
  size_t size() const { return assignments_.size(); }
  bool empty() const { return assignments_.empty(); }

  // Returns whether the push is the next of its seat.
  bool Record(uint64_t worker, const Push& push);

  // The worker's new leases, given an update to it from shard 0.
  std::vector<Lease> Assign(uint64_t worker, const Update& update);
  // While it is held, the seats only get the empty leases that they need to finish.
  void set_held(bool held) { held_ = held; }

  // Nothing is dealt from here on: it is the job's end or, with early stopping, the next
  // evaluation.
  int64_t limit() const;
  void PassLimit();

  // The workers whose next push the job waits for.
  std::vector<uint64_t> Laggards() const;

  // No dealt samples are unfinished.
  bool settled() const { return outstanding_ == 0; }
  int64_t done_samples() const;
  // Every position before this one is done.
  int64_t position() const;
  // The same, if all the leases dealt so far get done.
  int64_t promised() const { return returned_.empty() ? cursor_ : returned_.begin()->first; }
  int64_t last_step() const { return last_step_; }
  const Plan& plan() const { return plan_; }

 private:
  struct Assignment {
    Participant participant;
    int64_t pushed;
    int64_t done;
    std::deque<Lease> leases;  // of the steps after `done`
    std::vector<Lease> unsent;

    int64_t assigned() const { return done + std::ssize(leases); }
  };

  Assignment* AssignmentOf(uint64_t worker);
  void Finish(Assignment& assignment, int64_t done);
  void Give(Assignment& assignment, const Lease& lease);
  bool HasSamples() const;
  void AssignRound();
  Lease Take(int64_t end);
  int64_t EpochEnd() const;

  Plan plan_;
  ConsistencySpec consistency_;
  int64_t batch_size_;
  bool pauses_;  // for evaluations
  bool evaluates_in_leases_;
  int64_t next_evaluation_;  // a step
  bool held_ = false;

  std::vector<Assignment> assignments_;  // by slot
  int64_t cursor_;
  std::map<int64_t, int64_t> returned_;  // begin and count
  int64_t outstanding_ = 0;              // samples in hands
  int64_t last_step_ = 0;                // the highest dealt
};

}  // namespace weir
