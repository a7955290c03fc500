#pragma once

#include <map>

#include "common/base/time.h"
#include "common/protocol/messages.h"
#include "server/coordinator/step_scheduler.h"

namespace weir {

// The workers that have a link to the coordinator. It decides which of them become participants.
class WorkerRegistry {
 public:
  struct Worker {
    uint64_t id = 0;
    Identity identity;
    Report report;
    Features features;         // that it supports
    JoinRequest join_request;  // its latest
    uint64_t admitted = 0;     // its last incarnation that was made a participant
    float step_seconds = 0;    // of its last step with samples
    int64_t slot = INT64_MAX;  // that it last had
    WaitTimer timer;
    double lagged = 0;           // the seconds for which the job has waited for its next push
    bool has_pushed = false;     // a step, on this link
    uint64_t heard_changes = 0;  // of the ScriptBoard
    int64_t removed_at = -1;     // the job's done samples when it was last removed as slow
    double next_limit = 0;       // for `lagged`, while those samples have not changed
  };

  // `job` must outlive the registry.
  explicit WorkerRegistry(const Job& job) : job_(job) {}

  Worker& Add(PeerId peer, const Hello& hello);
  void Remove(PeerId peer) { workers_.erase(peer); }
  Worker* Find(PeerId peer);
  std::optional<PeerId> PeerOf(uint64_t id) const;
  const std::map<PeerId, Worker>& all() const { return workers_; }
  int64_t size() const { return std::ssize(workers_); }

  double LongestStep() const;

  // The workers whose replicas follow the shards of these terms, ordered by slot and then arrival.
  std::vector<const Worker*> Current(const std::vector<uint64_t>& terms) const;

  // Makes participants of the current workers that have asked to join. If that would give fewer
  // than `least` participants, it removes all participants instead. Idle scripts count towards
  // `least`.
  void AddWaiting(StepScheduler& scheduler, const std::vector<uint64_t>& terms, int64_t least);

  // Call several times a second. Removes and returns the participants that have held the job up for
  // cluster.step_timeout. It removes none if all are that slow. A worker gets twice as long if the
  // job has not advanced since it last removed that worker. Otherwise workers behind a slow link,
  // whose own steps are quick, could be removed in turn for ever.
  std::vector<const Worker*> RemoveSlow(StepScheduler& scheduler, double now);
  // The mean time of the look-ups that have waited for a shard, if any has.
  std::optional<double> MeanRowWait() const;

 private:
  const Job& job_;
  std::map<PeerId, Worker> workers_;
};

}  // namespace weir
