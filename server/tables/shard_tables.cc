#include "server/tables/shard_tables.h"

#include "common/base/process.h"

namespace weir {
namespace {

int64_t TableMemoryLimit(const Job& job, size_t index) {
  if (job.tables.memory_bytes > 0) return job.tables.memory_bytes;
  const std::vector<Address>& servers = job.cluster.servers;
  const int64_t shards_here =
      index < servers.size() ? std::ranges::count(servers, servers[index].host, &Address::host) : 1;
  return UsableMemoryBytes() / 4 * 3 / shards_here;
}

}  // namespace

ShardTables::ShardTables(const Job& job, int index, ThreadPool& pool, Outbox& outbox)
    : job_(job),
      index_(index),
      pool_(pool),
      outbox_(outbox),
      copy_peer_(kFirstCopyLink + (index + 1) % job.cluster.shards),
      most_bytes_(TableMemoryLimit(job, index)),
      copy_link_(copy_peer_, outbox) {}

Status ShardTables::OnRunInfo(const RunInfo& run_info) {
  if (std::exchange(generation_, run_info.generation) == run_info.generation) return OkStatus();
  WEIR_ASSIGN(const std::vector<TableSpec> specs, ReadTables(run_info.manifest.value().metadata));
  if (specs.empty()) return OkStatus();
  KeepFreedMemory();
  const int shards = job_.cluster.shards;
  const bool copies = job_.tables.copies > 1 && shards > 1;
  const bool survived = run_info.origin == RunInfo::Origin::kReplicas;
  store_.emplace(specs, shards, pool_);
  lost_ = survived && !copies;
  download_.reset();
  if (run_info.origin == RunInfo::Origin::kCheckpoint) download_.emplace(kCoordinator, generation_);
  if (!copies) return OkStatus();
  if (holder_) holder_->CutLink();
  holder_.emplace(specs, shards, pool_, outbox_);
  copy_link_.Begin(*store_, /*refills=*/survived);
  return OkStatus();
}

// The next coordinator does not go on with this checkpoint, but begins another generation.
void ShardTables::OnCoordinatorLost() {
  lost_ = lost_ || download_.has_value();
  download_.reset();
}

StatusOr<bool> ShardTables::OnCheckpointRows(const RowData& data) {
  if (!download_ || !download_->Accept(data)) return false;
  WEIR_TRY(store().Put(data));
  if (data.last()) download_.reset();
  // A shard that was at its limit may need a little more for the same rows.
  if (store().bytes() * (holder_ ? 2 : 1) <= most_bytes_ + most_bytes_ / 4) return true;
  return Invalid(
      "its rows{} need more than the {} that shard {} may use; raise tables.memory, or add shards",
      holder_ ? " and their copies" : "", HumanBytes(static_cast<double>(most_bytes_)), index_);
}

bool ShardTables::AcceptOwner(PeerId peer, const Hello& hello) {
  return holder_ && hello.version.generation == generation_ &&
         holder_->Accept(peer, hello.version.term);
}

Status ShardTables::HandleOwner(PeerId peer, const Message& message) {
  return holder_ ? holder_->Handle(peer, message, full()) : OkStatus();
}

void ShardTables::OnGone(PeerId peer) {
  if (holder_) holder_->OnGone(peer);
}

void ShardTables::Advance(uint64_t term, const std::function<Hello()>& hello, double now) {
  if (download_) download_->AskMore(outbox_);
  if (holder_) copy_link_.Advance(term, hello, now);
}

Status ShardTables::Step(std::span<const PushedRows> pushes, RowScan* snapshot) {
  const bool no_room = full() || (holder_ && copy_link_.holder_full());
  if (no_room && !std::exchange(warned_of_memory_, true)) {
    outbox_.Warn(fmt::format(
        "shard {} makes no new rows, because {} near its limit of memory for tables; rows that "
        "exist are still trained (tables.memory)",
        index_, full() ? "it is" : "the shard with its copy is"));
  }
  std::vector<RowData> changes;
  WEIR_TRY(store().Step(pushes, {!no_room, snapshot, holder_ ? &changes : nullptr}));
  copy_link_.Send(std::move(changes));
  return OkStatus();
}

int64_t ShardTables::bytes() const {
  return (store_ ? store_->bytes() : 0) + (holder_ ? holder_->store().bytes() : 0);
}

}  // namespace weir
