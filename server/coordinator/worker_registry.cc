#include "server/coordinator/worker_registry.h"

#include <algorithm>

namespace weir {

WorkerRegistry::Worker& WorkerRegistry::Add(PeerId peer, const Hello& hello) {
  return workers_[peer] = {hello.id, hello.identity, hello.recovery_state.report,
                           hello.features.supported};
}

WorkerRegistry::Worker* WorkerRegistry::Find(PeerId peer) {
  const auto found = workers_.find(peer);
  return found == workers_.end() ? nullptr : &found->second;
}

std::optional<PeerId> WorkerRegistry::PeerOf(uint64_t id) const {
  const auto found =
      std::ranges::find(workers_, id, [](const auto& entry) { return entry.second.id; });
  return found == workers_.end() ? std::nullopt : std::optional(found->first);
}

double WorkerRegistry::LongestStep() const {
  double longest = 0;
  for (const auto& [peer, worker] : workers_)
    longest = std::max<double>(longest, worker.step_seconds);
  return longest;
}

std::vector<const WorkerRegistry::Worker*> WorkerRegistry::Current(
    const std::vector<uint64_t>& terms) const {
  std::vector<const Worker*> current;
  for (const auto& [peer, worker] : workers_) {
    if (worker.join_request.terms == terms) current.push_back(&worker);
  }
  std::ranges::stable_sort(current, {}, [](const Worker* worker) {
    return worker->join_request.slot.value_or(worker->slot);
  });
  return current;
}

void WorkerRegistry::AddWaiting(StepScheduler& scheduler, const std::vector<uint64_t>& terms,
                                int64_t least) {
  std::vector<const Worker*> waiting = Current(terms);
  least -= static_cast<int64_t>(
      std::erase_if(waiting, [](const Worker* worker) { return worker->join_request.idle; }));
  std::erase_if(waiting, [](const Worker* worker) {
    return worker->join_request.incarnation <= worker->admitted;
  });
  if (std::ssize(scheduler.participants()) + std::ssize(waiting) < least)
    return scheduler.RemoveAll();
  for (const Worker* chosen : waiting) {
    auto& worker = const_cast<Worker&>(*chosen);
    worker.slot = static_cast<int64_t>(scheduler.size());
    scheduler.Add(worker.id, worker.admitted = worker.join_request.incarnation);
    worker.timer.Reset();
  }
}

std::vector<const WorkerRegistry::Worker*> WorkerRegistry::RemoveSlow(StepScheduler& scheduler,
                                                                      double now) {
  const double limit = job_.cluster.step_timeout_seconds;
  std::vector<uint64_t> laggards = scheduler.Laggards();
  std::ranges::sort(laggards);
  const int64_t done = scheduler.done_samples();
  const auto limit_of = [&](const Worker& worker) {
    return worker.removed_at == done ? worker.next_limit : limit;
  };
  std::vector<Worker*> slow;
  bool one_is_quick = false;
  for (auto& [peer, worker] : workers_) {
    worker.lagged = worker.timer.Advance(now);
    if (!std::ranges::binary_search(laggards, worker.id)) worker.timer.Reset(), worker.lagged = 0;
    if (worker.lagged > limit_of(worker)) slow.push_back(&worker);
    one_is_quick = one_is_quick || (scheduler.Find(worker.id) != nullptr &&
                                    worker.lagged < limit / 2 && worker.step_seconds < limit);
  }
  if (!one_is_quick) return {};
  for (Worker* worker : slow) {
    worker->next_limit = 2 * limit_of(*worker);
    worker->removed_at = done;
    scheduler.Remove(worker->id);
  }
  return {slow.begin(), slow.end()};
}

std::optional<double> WorkerRegistry::MeanRowWait() const {
  double waits = 0;
  double seconds = 0;
  for (const auto& [peer, worker] : all()) {
    waits += static_cast<double>(worker.report.row_waits);
    seconds += worker.report.row_wait_seconds;
  }
  return waits > 0 ? std::optional(seconds / waits) : std::nullopt;
}

}  // namespace weir
