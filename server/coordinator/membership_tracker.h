#pragma once

#include <set>

#include "server/control/run_bootstrap.h"
#include "server/coordinator/shard_registry.h"
#include "server/coordinator/worker_registry.h"

namespace weir {

// Knows which shards and workers are linked to the coordinator, and tells them the Membership and
// the RunInfo. No other class changes the Membership.
class MembershipTracker {
 public:
  // All arguments must outlive the tracker.
  MembershipTracker(const Job& job, const RunBootstrap& bootstrap, IdGenerator& ids, Outbox& outbox)
      : job_(job),
        bootstrap_(bootstrap),
        ids_(ids),
        outbox_(outbox),
        shards_(job.cluster.shards),
        workers_(job) {}

  ShardRegistry& shards() { return shards_; }
  const ShardRegistry& shards() const { return shards_; }
  WorkerRegistry& workers() { return workers_; }
  const WorkerRegistry& workers() const { return workers_; }
  // The workers whose replicas follow every shard.
  std::vector<const WorkerRegistry::Worker*> CurrentWorkers() const {
    return workers_.Current(shards_.HighestTerms());
  }

  // `training` is whether shard 0 has the weights of the present generation.
  void AddWorker(PeerId peer, const Hello& hello, bool training);
  // Tells a new caller of the run, if one has been named.
  void Introduce(PeerId peer, bool shard);
  // Sends the message to every worker and then to every shard.
  void Broadcast(const Message& message);

  // Call when the bootstrap has begun or adopted a generation. Tells everyone of it.
  void BeginGeneration(double now);
  // True from the start of a new generation until its first workers are admitted. They are admitted
  // together, so that a sync job gives the same result in every run.
  bool first_admission_pending() const { return first_admission_pending_; }
  // Makes participants of the workers that have asked. The job has been idle for `waited` seconds.
  void AdmitWaiting(StepScheduler& scheduler, double waited);

  // The last membership that was sent.
  const Membership& published() const { return published_; }
  // Sends a new membership to everyone if anything in it has changed.
  void Publish(std::vector<Participant> participants, const Barrier& barrier, uint64_t evaluator,
               double now);

  // Whether daemons that outlived the last coordinator may still call.
  bool awaits_callers() const { return awaits_callers_; }
  void AwaitCallersAgain();
  // Call several times a second.
  void Tick(double now);

  // For jobs of scripts, which end when every worker has closed its optimizer.
  void NoteClosed() { any_closed_ = true; }
  bool any_closed() const { return any_closed_; }
  bool AllClosed() const;

 private:
  void SendRunInfo(PeerId peer, bool shard, RunInfo::Origin origin);
  std::vector<uint64_t> WorkerIds() const;
  uint64_t Leader(const std::vector<uint64_t>& workers) const;

  const Job& job_;
  const RunBootstrap& bootstrap_;
  IdGenerator& ids_;
  Outbox& outbox_;
  ShardRegistry shards_;
  WorkerRegistry workers_;
  Membership published_;
  bool first_admission_pending_ = false;
  bool any_closed_ = false;

  bool awaits_callers_ = true;
  WaitTimer awaited_;          // since the process started, or since it adopted a run
  std::set<uint64_t> called_;  // the workers that have called during that wait
};

}  // namespace weir
