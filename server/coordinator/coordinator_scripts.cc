// What the coordinator does only for a job of scripts.
#include "server/coordinator/coordinator.h"

namespace weir {

void Coordinator::OnScript(BatchAssigner& assigner, PeerId peer, WorkerRegistry::Worker& worker,
                           const Message& message, bool counted) {
  if (const auto* push = std::get_if<Push>(&message)) {
    assigner.OnPush(worker.id, *push, counted ? scheduler_.value().size() : 0);
  } else if (const auto* join_request = std::get_if<JoinRequest>(&message)) {
    assigner.OnJoinRequest(worker.id, *join_request);
    if (join_request->closed) NoteActivity();
  } else if (const auto* request = std::get_if<BatchRequest>(&message)) {
    if (request->generation != bootstrap_.run_info().generation) return;
    if (const Status fits = assigner.OnRequest(worker.id, *request); !fits.ok()) {
      outbox_.Warn(fmt::format("refused {}: {}", Describe(worker.identity), Reason(fits)));
      return outbox_.Send(peer, End{End::Kind::kUnfit, Reason(fits)});
    }
  }
  Assign(assigner);
}

void Coordinator::Assign(BatchAssigner& assigner) {
  for (auto& [id, batches] : assigner.Assign(scheduler_.value().participants())) {
    if (const std::optional<PeerId> peer = worker_registry_.PeerOf(id))
      outbox_.Send(*peer, std::move(batches));
  }
}

void Coordinator::Recall(BatchAssigner& assigner, double now) {
  for (const uint64_t id : assigner.Recall(now)) {
    if (const std::optional<PeerId> peer = worker_registry_.PeerOf(id)) {
      outbox_.Warn(fmt::format(
          "others get the batches of {}, for which they have waited {} (cluster.step_timeout)",
          Describe(worker_registry_.Find(*peer)->identity),
          HumanSeconds(job_.cluster.step_timeout_seconds)));
    }
  }
}

// The roster also has the last coordinator's workers, while they may still call.
bool Coordinator::AllClosed() const {
  const auto closed = [](const auto& entry) { return entry.second.join_request.closed; };
  return one_has_closed_ && std::ranges::all_of(worker_registry_.workers(), closed) &&
         std::ssize(Members()) == worker_registry_.size();
}

// It passes from one that has closed to one that has not, so that logging goes on.
uint64_t Coordinator::Leader(const std::vector<uint64_t>& members) const {
  std::vector<uint64_t> open = members;
  for (const auto& [peer, worker] : worker_registry_.workers()) {
    if (worker.join_request.closed) std::erase(open, worker.id);
  }
  const std::vector<uint64_t>& able = open.empty() ? members : open;
  const uint64_t last =
      membership_.leader != 0 ? membership_.leader : bootstrap_.recovery_state().membership.leader;
  return std::ranges::count(able, last) > 0 ? last : able.empty() ? 0 : able[0];
}

// Every worker is in its script's own code, which may take as long as it likes.
bool Coordinator::NobodyWaits() const {
  if (!assigner_ || !scheduler_ || !shard_registry_.serving() || ending_ || stop_ ||
      worker_registry_.size() < job_.cluster.min_workers)
    return false;
  const std::vector<uint64_t> laggards = scheduler_->Laggards();
  return std::ranges::all_of(worker_registry_.workers(), [&](const auto& entry) {
    const WorkerRegistry::Worker& worker = entry.second;
    if (scheduler_->Find(worker.id) != nullptr) return std::ranges::count(laggards, worker.id) > 0;
    return !worker.join_request.closed && !worker.join_request.terms.empty() &&
           (worker.join_request.idle || worker.join_request.incarnation <= worker.spent);
  });
}

}  // namespace weir
