#include "server/shard/row_server.h"

namespace weir {
namespace {

bool MustWait(uint64_t worker, const RowRequest& request, const ConsistencyGate& gate) {
  return gate.clock() < request.clock && gate.participating(worker, request.incarnation);
}

}  // namespace

Status RowServer::OnRequest(PeerId peer, uint64_t worker, const RowRequest& request,
                            const ConsistencyGate& gate) {
  if (!tables_.any()) return Failed("the job has no tables");
  WEIR_TRY(tables_.store().Check(request));
  if (!MustWait(worker, request, gate)) {
    outbox_.Send(peer, tables_.store().LookUp(request));
    return OkStatus();
  }
  if (waiting_by_worker_[worker] >= 2 * kMostRowRequests)
    return Failed("it asks for too many rows");
  ++waiting_by_worker_[worker];
  waiting_.push_back({peer, worker, request});
  return OkStatus();
}

void RowServer::AnswerDue(const ConsistencyGate& gate) {
  waiting_.remove_if([&](const Waiting& each) {
    if (MustWait(each.worker, each.request, gate)) return false;
    outbox_.Send(each.peer, tables_.store().LookUp(each.request));
    if (--waiting_by_worker_[each.worker] == 0) waiting_by_worker_.erase(each.worker);
    return true;
  });
}

Status RowServer::OnGradients(uint64_t worker, const RowGradients& gradients,
                              const ConsistencyGate& gate) {
  if (!tables_.any()) return Failed("the job has no tables");
  if (!gate.participating(worker, gradients.incarnation)) return OkStatus();
  std::map<int64_t, PushedRows>& steps = arrived_[worker];
  if (std::ssize(steps) > most_window_) return Failed("it pushed rows out of turn");
  WEIR_ASSIGN(steps[gradients.step], PushedRows::Read(gradients, tables_.store().specs()));
  return OkStatus();
}

void RowServer::ForgetFormerParticipants(const ConsistencyGate& gate) {
  std::erase_if(arrived_, [&](const auto& entry) {
    const auto& [worker, steps] = entry;
    return steps.empty() || !gate.participating(worker, steps.begin()->second.message.incarnation);
  });
}

// A push is skipped if the guard refused its step after the gradients had left.
void RowServer::Take(uint64_t worker, const Push& push) {
  const auto found = arrived_.find(worker);
  if (found == arrived_.end()) return;
  std::map<int64_t, PushedRows>& steps = found->second;
  if (auto own = steps.extract(push.step);
      own && !push.skipped && own.mapped().message.incarnation == push.incarnation)
    taken_.push_back(std::move(own.mapped()));
  steps.erase(steps.begin(), steps.lower_bound(push.step));
}

Status RowServer::Step() {
  if (taken_.empty()) return OkStatus();
  const bool was_exact = snapshot_ && snapshot_->exact();
  WEIR_TRY(tables_.Step(std::exchange(taken_, {}), snapshot_ ? &*snapshot_ : nullptr));
  if (was_exact && !snapshot_.value().exact()) {
    outbox_.Warn(
        "rows change faster than the checkpoint takes them, so some of its rows will be from later "
        "steps than its other weights");
  }
  return OkStatus();
}

void RowServer::BeginSnapshot() {
  if (tables_.any()) snapshot_.emplace(tables_.store().tables());
}

std::optional<RowData> RowServer::ReadSnapshot(const RowFetch& fetch) {
  if (!snapshot_) return std::nullopt;
  snapshot_->SkipUnchanged(fetch.since);
  RowData data = snapshot_->Next();
  data.tag = fetch.tag;
  data.index = fetch.index;
  return data;
}

}  // namespace weir
