#include "server/coordinator/checkpoint_fetch.h"

#include "common/params/group_spec.h"

namespace weir {

CheckpointFetch::CheckpointFetch(const Job& job, Barrier barrier, CheckpointInfo info,
                                 CheckpointStore* checkpoints, Outbox& outbox)
    : barrier_(barrier),
      info_(std::move(info)),
      checkpoints_(checkpoints),
      outbox_(outbox),
      blocks_(CutIntoBlocks(info_.manifest, job.cluster.shards)),
      sources_(job.cluster.shards) {
  info_.numbers.resize(sources_.size());
  if (checkpoints_ == nullptr) return;
  info_.id = barrier.id;

  info_.optimizer = OptimizerKind(job);
  info_.arrays = SavedArrays(job, StoreRole::kShard);
  for (size_t id = 0; id < blocks_.size(); ++id) {
    for (const ArrayKind array : info_.arrays)
      sources_[blocks_[id].shard].wanted.push_back({id, array, barrier.id});
  }
  std::vector<TableSpec> tables = ReadTables(info_.manifest.metadata).value();
  checkpoints_->Begin(!tables.empty());
  if (tables.empty()) return;
  rows_.emplace(std::move(tables), barrier.id, job.cluster.shards, info_.tables, *checkpoints_,
                outbox);
}

void CheckpointFetch::Commit(std::vector<std::string> spared) {
  if (rows_) info_.tables = rows_->saved();
  checkpoints_->Commit(info_, std::move(spared));
}

// A recovered shard has counted fewer optimizer steps than the others. The lowest count is saved,
// because a count that is too low only makes Adam's steps smaller.
void CheckpointFetch::OnSnapshot(int shard, PeerId peer, const ShardState& shard_state) {
  if (rows_) rows_->OnSnapshot(shard, peer);
  if (std::exchange(sources_[shard].peer, peer) || sources_[shard].wanted.empty()) return;
  info_.numbers[shard] = shard_state.number;
  const int64_t optimizer_steps = shard_state.optimizer_steps;
  info_.optimizer_steps = std::exchange(counted_steps_, true)
                              ? std::min(info_.optimizer_steps, optimizer_steps)
                              : optimizer_steps;
}

bool CheckpointFetch::OnData(int shard, const BlockData& data) {
  Source& source = sources_[shard];
  if (source.received == source.asked) return false;
  const Fetch& next = source.wanted[source.received];
  if (data.tag != next.tag || data.block != next.block || data.array != next.array ||
      Bytes(data.payload).size() != blocks_[next.block].size * sizeof(float)) {
    return false;
  }
  ++source.received;
  if (shard != 0) source.window.NoteAnswer(data.payload);  // shard 0 is in this process
  checkpoints_->Append(data);
  return true;
}

bool CheckpointFetch::Advance() {
  if (checkpoints_ == nullptr) return false;
  for (Source& source : sources_) {
    while (source.peer &&
           source.asked < std::min(source.received + source.window.size(), source.wanted.size()) &&
           checkpoints_->queued() < kMostBlocksForDisk)
      outbox_.Send(*source.peer, source.wanted[source.asked++]);
  }
  if (rows_) rows_->AskMore();
  return fetched() && !std::exchange(committed_, true);
}

std::optional<StatusOr<std::string>> CheckpointFetch::Result() const {
  if (checkpoints_ == nullptr) return std::string();
  return committed_ ? checkpoints_->Result(barrier_.id) : std::nullopt;
}

void CheckpointFetch::Tick(double now) {
  for (Source& source : sources_) source.window.Tick(now);
}

bool CheckpointFetch::fetched() const { return MissingShards().empty(); }

std::vector<int> CheckpointFetch::MissingShards() const {
  std::vector<int> shards;
  for (int shard = 0; shard < std::ssize(sources_); ++shard) {
    if (sources_[shard].received < sources_[shard].wanted.size() ||
        (rows_ && !rows_->Fetched(shard)))
      shards.push_back(shard);
  }
  return shards;
}

}  // namespace weir
