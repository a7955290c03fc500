// What the coordinator does only for a job of scripts.
#include "server/coordinator/coordinator.h"

namespace weir {

void Coordinator::OnScript(Lender& lender, PeerId peer, Crew::Worker& worker,
                           const Message& message, bool counted) {
  if (const auto* push = std::get_if<Push>(&message)) {
    lender.OnPush(worker.id, *push, counted ? dealer_.value().size() : 0);
  } else if (const auto* standby = std::get_if<Standby>(&message)) {
    lender.OnStandby(worker.id, *standby);
    if (standby->closed) Progress();
  } else if (const auto* ask = std::get_if<Ask>(&message)) {
    if (ask->era != founder_.charter().era) return;
    if (const Status fits = lender.OnAsk(worker.id, *ask); !fits.ok()) {
      outbox_.Warn(fmt::format("refused {}: {}", Describe(worker.identity), Reason(fits)));
      return outbox_.Send(peer, End{End::Kind::kUnfit, Reason(fits)});
    }
  }
  Lend(lender);
}

void Coordinator::Lend(Lender& lender) {
  for (auto& [id, batches] : lender.Lend(dealer_.value().seats())) {
    if (const std::optional<PeerId> peer = crew_.PeerOf(id))
      outbox_.Send(*peer, std::move(batches));
  }
}

void Coordinator::Recall(Lender& lender, double now) {
  for (const uint64_t id : lender.Recall(now)) {
    if (const std::optional<PeerId> peer = crew_.PeerOf(id)) {
      outbox_.Warn(fmt::format(
          "others get the batches of {}, for which they have waited {} (cluster.step_timeout)",
          Describe(crew_.Find(*peer)->identity), HumanSeconds(job_.cluster.step_timeout_seconds)));
    }
  }
}

// The roster also has the last coordinator's workers, while they may still call.
bool Coordinator::AllClosed() const {
  const auto closed = [](const auto& entry) { return entry.second.standby.closed; };
  return one_has_closed_ && std::ranges::all_of(crew_.workers(), closed) &&
         std::ssize(Members()) == crew_.size();
}

// It passes from one that has closed to one that has not, so that logging goes on.
uint64_t Coordinator::Leader(const std::vector<uint64_t>& members) const {
  std::vector<uint64_t> open = members;
  for (const auto& [peer, worker] : crew_.workers()) {
    if (worker.standby.closed) std::erase(open, worker.id);
  }
  const std::vector<uint64_t>& able = open.empty() ? members : open;
  const uint64_t last = roster_.leader != 0 ? roster_.leader : founder_.memory().roster.leader;
  return std::ranges::count(able, last) > 0 ? last : able.empty() ? 0 : able[0];
}

// Every worker is in its script's own code, which may take as long as it likes.
bool Coordinator::NobodyWaits() const {
  if (!lender_ || !dealer_ || !fleet_.serving() || ending_ || stop_ ||
      crew_.size() < job_.cluster.min_workers)
    return false;
  const std::vector<uint64_t> laggards = dealer_->Laggards();
  return std::ranges::all_of(crew_.workers(), [&](const auto& entry) {
    const Crew::Worker& worker = entry.second;
    if (dealer_->Find(worker.id) != nullptr) return std::ranges::count(laggards, worker.id) > 0;
    return !worker.standby.closed && !worker.standby.terms.empty() &&
           (worker.standby.rests || worker.standby.ticket <= worker.spent);
  });
}

}  // namespace weir
