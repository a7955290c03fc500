#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "common/job/plan.h"
#include "server/coordinator/sample_cursor.h"
#include "server/coordinator/speed_balancer.h"

namespace weir {

// Keeps the list of participants and grants them steps, as leases. Each participant is kept
// supplied with leases for all the steps that it may have unacknowledged, and one more, so that it
// can prepare its next batch. When a participant is removed, the samples of its steps that are not
// known to be done are assigned again. A step is known to be done when a later push, or the
// worker's JoinRequest, shows that every shard has acknowledged it.
//
// In a job of scripts a lease has a count of 1 and stands for no sample (SamplesOnRequest).
class StepScheduler {
 public:
  // Every sample before `position` is done.
  StepScheduler(const Job& job, const Manifest& manifest, int64_t position);

  // The new participant's first step is later than any that has been assigned. Every worker
  // therefore hears of the participant before it can take that step.
  void Add(uint64_t worker, uint64_t incarnation);
  // Every shard has acknowledged the worker's steps up to `done`. Its later leases are returned.
  void Remove(uint64_t worker, int64_t done = 0);
  void RemoveAll();
  const Participant* Find(uint64_t worker) const;
  std::vector<Participant> participants() const;
  size_t size() const { return assignments_.size(); }
  bool empty() const { return assignments_.empty(); }

  // Returns false, and records nothing, unless the push is its participant's next one.
  bool Record(uint64_t worker, const Push& push);

  // The last step of the worker that is known to be done, or 0 if it is no participant.
  int64_t DoneOf(uint64_t worker) const;
  // The worker's window if the job's is `window`, or 0 if its pushes do not say that it follows
  // one.
  int64_t WindowFor(uint64_t worker, int64_t window) const;

  // Returns the worker's new leases, to be sent with this update from shard 0. They also fill the
  // window that the update names.
  std::vector<Lease> Assign(uint64_t worker, const Update& update);
  // While held, participants get only the empty leases that show their earlier steps to be done.
  void set_held(bool held) { held_ = held; }

  // No sample at or after this position is assigned. It is the end of the job or, with early
  // stopping, the next evaluation.
  int64_t limit() const;
  // Moves the limit to the following evaluation.
  void PassLimit();

  // The workers whose next push the job is waiting for.
  std::vector<uint64_t> Laggards() const;

  // Whether all assigned samples are done.
  bool settled() const { return outstanding_ == 0; }
  int64_t done_samples() const;
  // Every sample before this position is done.
  int64_t position() const;
  // What position() will be once all assigned leases are done.
  int64_t first_unassigned() const { return cursor_.first_unassigned(); }
  // The highest step that has been assigned.
  int64_t last_step() const { return last_step_; }
  const Plan& plan() const { return plan_; }

 private:
  struct Assignment {
    Participant participant;
    int64_t pushed;            // its last step that shard 0 has received
    int64_t done;              // its last step that every shard has acknowledged
    std::deque<Lease> leases;  // of the steps after `done`
    std::vector<Lease> unsent;
    int64_t window = 0;  // of its last push

    int64_t assigned() const { return done + std::ssize(leases); }
  };

  Assignment* AssignmentOf(uint64_t worker);
  const Assignment* AssignmentOf(uint64_t worker) const;
  int64_t WindowOf(const Assignment& assignment) const;
  void Finish(Assignment& assignment, int64_t done);
  void Give(Assignment& assignment, const Lease& lease);
  bool HasSamples() const;
  void AssignRound();
  Lease Take(int64_t end);
  int64_t EpochEnd() const;

  Plan plan_;
  ConsistencySpec consistency_;
  int64_t batch_size_;
  bool pauses_;               // the job pauses for each evaluation
  bool evaluates_in_leases_;  // a lease asks for each evaluation instead
  int64_t next_evaluation_;   // as a step
  bool held_ = false;

  std::vector<Assignment> assignments_;           // by slot
  std::unordered_map<uint64_t, size_t> slot_of_;  // by worker
  SpeedBalancer balancer_;
  SampleCursor cursor_;
  mutable std::optional<int64_t> position_;  // until a lease is done; assigning does not change it
  int64_t outstanding_ = 0;                  // samples that are assigned and not done
  int64_t last_step_ = 0;
};

}  // namespace weir
