// The files that hold the rows of a checkpoint's tables. docs/checkpoints.md describes them.
#pragma once

#include "common/checkpoint/records.h"
#include "common/protocol/row_payloads.h"

namespace weir {

struct RowFile {
  std::string name;
  uint64_t bytes = 0;
};

// What a checkpoint says about its tables. Both members are empty if the job has none.
struct SavedTables {
  // The first has all rows, and each later one those that had changed since the one before.
  std::vector<RowFile> files;
  std::vector<std::vector<TableMark>> marks;  // by shard and table
};

inline constexpr std::string_view kRowFileOpening = "WEIRROWS";

// The name of the file that the checkpoint with this id writes.
std::string RowFileName(uint64_t checkpoint);
bool IsRowFile(const std::string& name);
// Returns the records that hold these rows.
std::string RowRecords(std::span<const TableRows> rows);

// Reads the rows of one checkpoint. A failure names the file.
class RowReader {
 public:
  // Finds the records of all files, and reads no rows.
  static StatusOr<RowReader> Open(std::shared_ptr<Disk> disk, const SavedTables& saved,
                                  const Metadata& metadata);

  const std::vector<TableSpec>& tables() const { return tables_; }
  // A later record's row replaces an earlier one with the same id.
  size_t records() const { return records_.size(); }
  uint32_t TableOf(size_t record) const { return records_[record].second.header.kind; }
  // Calls `visit` with each row of the record that has not been evicted since.
  Status Read(size_t record, const std::function<void(const RowHead&)>& visit) const;

  // Returns one record's rows for one of `shards` shards. After the last record, it returns the
  // marks from which that shard goes on.
  StatusOr<RowData> ReadForShard(size_t record, int shard, int shards) const;

 private:
  Status FindRecords(size_t file);

  std::shared_ptr<Disk> disk_;
  SavedTables saved_;
  std::vector<TableSpec> tables_;
  std::vector<std::pair<size_t, Record>> records_;  // each with the index of its file
};

}  // namespace weir
