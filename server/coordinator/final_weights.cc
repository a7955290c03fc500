#include "server/coordinator/final_weights.h"

namespace weir {

void FinalWeights::Restart() { stage_ = Stage::kNotBegun; }

const WorkerRegistry::Worker* FinalWeights::source() const {
  WorkerRegistry& workers = context_.members.workers();
  const std::optional<PeerId> peer = workers.PeerOf(order_.worker);
  return stage_ == Stage::kFetching && peer ? workers.Find(*peer) : nullptr;
}

// A whole model goes before buffers alone. Then the leader's goes first, and then the newest.
const WorkerRegistry::Worker* FinalWeights::ChooseSource() const {
  const auto rank = [&](const WorkerRegistry::Worker& worker) {
    const WeightsOffer offer = worker.join_request.offer.value_or(WeightsOffer());
    return std::tuple(offer.whole, worker.id == context_.members.published().leader, offer.steps);
  };
  const WorkerRegistry::Worker* chosen = nullptr;
  for (const auto& [peer, worker] : context_.members.workers().all()) {
    if (worker.join_request.offer && (chosen == nullptr || rank(worker) > rank(*chosen)))
      chosen = &worker;
  }
  return chosen;
}

StatusOr<bool> FinalWeights::Advance(int64_t steps) {
  if (stage_ == Stage::kFetching) {
    const WorkerRegistry::Worker* worker = source();
    if (worker != nullptr && AllShardsAt(&ShardState::staged)) {
      Commit(*worker, steps);
    } else if (worker == nullptr || context_.control.stopping()) {
      Restart();
    }
  }
  if (stage_ == Stage::kNotBegun) return Begin();
  if (stage_ == Stage::kCommitting && AllShardsAt(&ShardState::replaced)) stage_ = Stage::kDone;
  return stage_ == Stage::kDone;
}

StatusOr<bool> FinalWeights::Begin() {
  const auto can_replace = [](const ShardRegistry::Entry& shard) {
    return shard.features.contains(kScriptControl);
  };
  const bool able = std::ranges::all_of(context_.members.shards().all(), can_replace);
  const WorkerRegistry::Worker* worker = ChooseSource();
  if (worker != nullptr) source_name_ = Describe(worker->identity);
  if (worker != nullptr && able && !context_.control.stopping()) {
    order_ = {.id = context_.ids.NewId(), .worker = worker->id};
    stage_ = Stage::kFetching;
    SendOrder();
    return false;
  }
  if (committed_) {
    return Failed("the weights of {} may have reached only some shards, and it is gone",
                  source_name_);
  }
  if (!source_name_.empty()) {
    context_.outbox.Warn(
        fmt::format("the changes that {} made after its last step are not in the model, because {}",
                    source_name_,
                    worker == nullptr ? "it is gone"
                    : able            ? "the job was stopped"
                                      : "a shard runs an older Weir"));
  }
  stage_ = Stage::kDone;
  return true;
}

void FinalWeights::Commit(const WorkerRegistry::Worker& worker, int64_t steps) {
  const WeightsOffer offer = worker.join_request.offer.value_or(WeightsOffer());
  const std::string text =
      fmt::format("the final {} that {} changed after its last step",
                  offer.whole ? "model is the one" : "buffers are those", source_name_);
  if (offer.whole && steps > offer.steps) {
    context_.outbox.Warn(
        fmt::format("{}, so what other workers learnt after step {} of {} is dropped", text,
                    offer.steps, steps));
  } else {
    context_.outbox.Tell(text);
  }
  order_.commit = committed_ = true;
  stage_ = Stage::kCommitting;
  SendOrder();
}

void FinalWeights::SendOrder() {
  context_.stall.NoteActivity();
  for (const ShardRegistry::Entry& shard : context_.members.shards().all())
    context_.outbox.Send(shard.peer.value_or(0), order_);
}

bool FinalWeights::AllShardsAt(uint64_t ShardState::*stage) const {
  return std::ranges::all_of(context_.members.shards().all(),
                             [&](const auto& shard) { return shard.state.*stage == order_.id; });
}

}  // namespace weir
