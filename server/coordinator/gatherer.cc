#include "server/coordinator/gatherer.h"

#include "common/params/block_store.h"

namespace weir {

Gatherer::Gatherer(const Job& job, Mark mark, CheckpointInfo info, Shelf* shelf, Outbox& outbox)
    : mark_(mark),
      info_(std::move(info)),
      shelf_(shelf),
      outbox_(outbox),
      blocks_(CutIntoBlocks(info_.manifest, job.cluster.shards)),
      sources_(job.cluster.shards) {
  info_.numbers.resize(sources_.size());
  if (shelf_ == nullptr) return;
  info_.id = mark.id;

  info_.optimizer = OptimizerKind(job);
  info_.arrays = BlockStore::SavedArrays(job, /*worker=*/false);
  for (size_t id = 0; id < blocks_.size(); ++id) {
    for (const ArrayKind array : info_.arrays)
      sources_[blocks_[id].shard].wanted.push_back({id, array, mark.id});
  }
  shelf_->Begin();
}

// A shard that has recovered has taken fewer steps, and too low a count only makes Adam careful.
void Gatherer::OnHeld(int shard, PeerId peer, const Standing& standing) {
  if (std::exchange(sources_[shard].peer, peer) || sources_[shard].wanted.empty()) return;
  info_.numbers[shard] = standing.number;
  const int64_t optimizer_steps = standing.optimizer_steps;
  info_.optimizer_steps = std::exchange(counted_steps_, true)
                              ? std::min(info_.optimizer_steps, optimizer_steps)
                              : optimizer_steps;
}

bool Gatherer::OnData(int shard, const BlockData& data) {
  Source& source = sources_[shard];
  if (source.received == source.asked) return false;
  const Fetch& next = source.wanted[source.received];
  if (data.tag != next.tag || data.block != next.block || data.array != next.array ||
      Bytes(data.payload).size() != blocks_[next.block].size * sizeof(float)) {
    return false;
  }
  ++source.received;
  shelf_->Append(data);
  return true;
}

std::optional<StatusOr<std::string>> Gatherer::Advance() {
  if (shelf_ == nullptr) return std::string();
  for (Source& source : sources_) {
    // Half of the usual window, to leave shard 0's link to the pushes.
    while (source.peer &&
           source.asked < std::min(source.received + kFetchWindow / 2, source.wanted.size()) &&
           shelf_->queued() < kFetchWindow)
      outbox_.Send(*source.peer, source.wanted[source.asked++]);
  }
  if (gathered() && !std::exchange(committed_, true)) shelf_->Commit(info_);
  return committed_ ? shelf_->Result(mark_.id) : std::nullopt;
}

bool Gatherer::gathered() const { return MissingShards().empty(); }

std::vector<int> Gatherer::MissingShards() const {
  std::vector<int> shards;
  for (int shard = 0; shard < std::ssize(sources_); ++shard) {
    if (sources_[shard].received < sources_[shard].wanted.size()) shards.push_back(shard);
  }
  return shards;
}

}  // namespace weir
