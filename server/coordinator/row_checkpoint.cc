#include "server/coordinator/row_checkpoint.h"

namespace weir {
namespace {

bool NeedsAllRows(const std::vector<RowFile>& files) {
  constexpr size_t kMostRowFiles = 64;
  uint64_t total = 0;
  for (const RowFile& file : files) total += file.bytes;
  return files.empty() || files.size() == kMostRowFiles || total > 2 * files[0].bytes;
}

}  // namespace

RowCheckpoint::RowCheckpoint(std::vector<TableSpec> tables, uint64_t id, int shards,
                             SavedTables base, CheckpointStore& checkpoints, Outbox& outbox)
    : tables_(std::move(tables)),
      id_(id),
      saved_(NeedsAllRows(base.files) ? SavedTables() : std::move(base)),
      checkpoints_(checkpoints),
      outbox_(outbox),
      downloads_(shards) {
  saved_.marks.resize(shards);
  saved_.files.push_back({RowFileName(id), kRowFileOpening.size()});
  checkpoints_.AppendRows(std::string(kRowFileOpening));
}

void RowCheckpoint::OnSnapshot(int shard, PeerId peer) {
  if (!downloads_[shard]) downloads_[shard].emplace(peer, id_, saved_.marks[shard]);
}

bool RowCheckpoint::OnData(int shard, const RowData& data) {
  const StatusOr<std::vector<TableRows>> rows = RowsIn(data, tables_);
  std::optional<RowDownload>& download = downloads_[shard];
  if (!rows.ok() || !download || !download->Accept(data)) return false;
  std::string records = RowRecords(*rows);
  saved_.files.back().bytes += records.size();
  if (!records.empty()) checkpoints_.AppendRows(std::move(records));
  if (data.last()) saved_.marks[shard] = data.marks;
  return true;
}

void RowCheckpoint::AskMore() {
  for (std::optional<RowDownload>& download : downloads_) {
    if (download && checkpoints_.queued() < kMostBlocksForDisk) download->AskMore(outbox_);
  }
}

}  // namespace weir
