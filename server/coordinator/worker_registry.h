#pragma once

#include <map>

#include "common/base/time.h"
#include "server/coordinator/step_scheduler.h"

namespace weir {

// The workers that have a link to the coordinator, and which of them get a seat.
class WorkerRegistry {
 public:
  struct Worker {
    uint64_t id = 0;
    Identity identity;
    Report report;
    JoinRequest join_request;  // its latest
    uint64_t spent = 0;        // the last ticket that had a seat
    float step_seconds = 0;    // of its last step with samples
    int64_t slot = INT64_MAX;  // of its last seat
    WaitTimer timer;
    double lagged = 0;  // for how long the job has waited for its next push
  };

  // `job` must outlive the crew.
  explicit WorkerRegistry(const Job& job) : job_(job) {}

  Worker& Add(PeerId peer, const Hello& hello);
  void Remove(PeerId peer) { workers_.erase(peer); }
  Worker* Find(PeerId peer);
  std::optional<PeerId> PeerOf(uint64_t id) const;
  const std::map<PeerId, Worker>& workers() const { return workers_; }
  int64_t size() const { return std::ssize(workers_); }

  double LongestStep() const;

  // The workers whose replicas follow the shards of these terms: by their slots, then by arrival.
  std::vector<const Worker*> Current(const std::vector<uint64_t>& terms) const;

  // Seats those that stand by, if that makes at least `least` seats; with fewer, nobody has one.
  // Those that rest count as seats.
  void AddWaiting(StepScheduler& scheduler, const std::vector<uint64_t>& terms, int64_t least);

  // Call several times a second. Takes the seat from a worker that has held the job up for
  // cluster.step_timeout, unless the others are as slow, and returns those workers.
  std::vector<const Worker*> RemoveSlow(StepScheduler& scheduler, double now);

 private:
  const Job& job_;
  std::map<PeerId, Worker> workers_;
};

// "worker NAME on HOST"
std::string Describe(const Identity& identity);

}  // namespace weir
