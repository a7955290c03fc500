#include "server/coordinator/membership_tracker.h"

namespace weir {

void MembershipTracker::AddWorker(PeerId peer, const Hello& hello, bool training) {
  workers_.Add(peer, hello);
  if (awaits_callers_ || !training) called_.insert(hello.id);
}

void MembershipTracker::Introduce(PeerId peer, bool shard) {
  if (bootstrap_.run_info().generation == 0) return;
  outbox_.Send(peer, published_);
  SendRunInfo(peer, shard, RunInfo::Origin::kReplicas);
}

// Each member is copied by itself, because a manifest can be large and workers do not get it.
void MembershipTracker::SendRunInfo(PeerId peer, bool shard, RunInfo::Origin origin) {
  const RunInfo& run = bootstrap_.run_info();
  outbox_.Send(peer, RunInfo{.run_id = run.run_id,
                             .generation = run.generation,
                             .planned_workers = run.planned_workers,
                             .origin = origin,
                             .checkpoint = first_admission_pending_ ? run.checkpoint : 0,
                             .optimizer_steps = run.optimizer_steps,
                             .manifest = shard ? run.manifest : std::nullopt,
                             .features = run.features,
                             .common_features = run.common_features,
                             .rewound = run.rewound});
}

void MembershipTracker::Broadcast(const Message& message) {
  for (const auto& [peer, worker] : workers_.all()) outbox_.Send(peer, message);
  for (const ShardRegistry::Entry& shard : shards_.all()) {
    if (shard.peer) outbox_.Send(*shard.peer, message);
  }
}

void MembershipTracker::BeginGeneration(double now) {
  const RunInfo::Origin origin = bootstrap_.run_info().origin;
  first_admission_pending_ = origin != RunInfo::Origin::kReplicas;
  shards_.BeginGeneration();
  Publish({}, {}, 0, now);
  for (const ShardRegistry::Entry& shard : shards_.all())
    SendRunInfo(shard.peer.value_or(0), /*shard=*/true, origin);
  for (const auto& [peer, worker] : workers_.all()) SendRunInfo(peer, /*shard=*/false, origin);
}

void MembershipTracker::AdmitWaiting(StepScheduler& scheduler, double waited) {
  const ClusterSpec& cluster = job_.cluster;
  const bool together = first_admission_pending_ && waited <= cluster.step_timeout_seconds;
  const int64_t least =
      together ? std::clamp<int64_t>(workers_.size(), cluster.min_workers, cluster.workers)
               : cluster.min_workers;
  workers_.AddWaiting(scheduler, shards_.HighestTerms(), least);
  if (!scheduler.empty()) first_admission_pending_ = false;
}

void MembershipTracker::Publish(std::vector<Participant> participants, const Barrier& barrier,
                                uint64_t evaluator, double now) {
  Membership next{.version = published_.version,
                  .workers = WorkerIds(),
                  .participants = std::move(participants),
                  .terms = shards_.HighestTerms(),
                  .saved = bootstrap_.saved(),
                  .barrier = barrier,
                  .evaluator = evaluator};
  if (job_.scripted) next.leader = Leader(next.workers);
  const uint64_t remembered_term = bootstrap_.recovery_state().membership.version.term;
  if (next.version.term == 0 || next.version.term < remembered_term)
    next.version.term = ids_.Above(remembered_term, now);
  if (next == published_) return;
  ++next.version.number;
  published_ = std::move(next);
  Broadcast(published_);
}

// Workers stay in the order of their first arrival, so that a script keeps its rank when it calls
// again. The last coordinator's workers are listed while they may still call, because a recovering
// shard must wait for their replicas.
std::vector<uint64_t> MembershipTracker::WorkerIds() const {
  std::vector<uint64_t> ids;
  std::set<uint64_t> unlisted;
  for (const auto& [peer, worker] : workers_.all()) unlisted.insert(worker.id);
  const bool awaits = awaits_callers_ && bootstrap_.run_info().origin == RunInfo::Origin::kReplicas;
  for (const uint64_t worker : bootstrap_.recovery_state().membership.workers) {
    if (unlisted.erase(worker) > 0 || (awaits && !called_.contains(worker))) ids.push_back(worker);
  }
  for (const auto& [peer, worker] : workers_.all()) {
    if (unlisted.contains(worker.id)) ids.push_back(worker.id);
  }
  return ids;
}

// The leader changes only when it is lost. Weir 0.1 promises its scripts that a leader which has
// closed is replaced by a worker that has not, so that rule stays for them.
uint64_t MembershipTracker::Leader(const std::vector<uint64_t>& workers) const {
  std::vector<uint64_t> open = workers;
  for (const auto& [peer, worker] : workers_.all()) {
    if (worker.join_request.closed && !worker.features.contains(kScriptControl))
      std::erase(open, worker.id);
  }
  const std::vector<uint64_t>& able = open.empty() ? workers : open;
  const uint64_t last =
      published_.leader != 0 ? published_.leader : bootstrap_.recovery_state().membership.leader;
  if (std::ranges::count(able, last) > 0) return last;
  return able.empty() ? 0 : able[0];
}

void MembershipTracker::AwaitCallersAgain() {
  awaited_.Reset();
  awaits_callers_ = true;
}

// A worker calls only between its steps. The first caller may also need one timeout to notice that
// the last coordinator has gone.
void MembershipTracker::Tick(double now) {
  const double timeouts = bootstrap_.run_info().generation == 0 ? 2 : 1;
  const double limit = timeouts * job_.cluster.worker_timeout_seconds + workers_.LongestStep();
  awaits_callers_ = awaits_callers_ &&
                    awaited_.Advance(now) < std::min(limit, job_.cluster.start_timeout_seconds / 2);
}

// The last comparison fails while workers of the last coordinator may still call.
bool MembershipTracker::AllClosed() const {
  const auto closed = [](const auto& entry) { return entry.second.join_request.closed; };
  return any_closed_ && std::ranges::all_of(workers_.all(), closed) &&
         std::ssize(WorkerIds()) == workers_.size();
}

}  // namespace weir
