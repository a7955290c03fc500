#include "common/checkpoint/row_files.h"

#include <charconv>

namespace weir {

std::string RowFileName(uint64_t checkpoint) { return fmt::format("{:016x}.rows", checkpoint); }

bool IsRowFile(const std::string& name) {
  uint64_t checkpoint = 0;
  std::from_chars(name.data(), name.data() + name.size(), checkpoint, 16);
  return name == RowFileName(checkpoint);
}

std::string RowRecords(std::span<const TableRows> rows) {
  std::string records;
  for (const TableRows& each : rows)
    records.append(HeaderFor(each.table, 0, each.bytes)).append(each.bytes);
  return records;
}

StatusOr<RowReader> RowReader::Open(std::shared_ptr<Disk> disk, const SavedTables& saved,
                                    const Metadata& metadata) {
  RowReader reader;
  reader.disk_ = std::move(disk);
  reader.saved_ = saved;
  WEIR_ASSIGN(reader.tables_, ReadTables(metadata));
  for (size_t file = 0; file < saved.files.size(); ++file)
    WEIR_TRY(Within("its rows in " + saved.files[file].name, reader.FindRecords(file)));
  return reader;
}

Status RowReader::FindRecords(size_t file) {
  const auto& [name, bytes] = saved_.files[file];
  WEIR_ASSIGN(const std::string opening, disk_->Read(name, 0, kRowFileOpening.size()));
  if (opening != kRowFileOpening) return Failed("it does not begin like a file of rows");
  for (uint64_t offset = opening.size(); offset != bytes;) {
    WEIR_ASSIGN(const Record record, FindRecord(*disk_, name, offset));
    if (record.end() > bytes || record.header.kind >= tables_.size() ||
        record.header.bytes % tables_[record.header.kind].row_bytes() != 0)
      return Failed("the record at byte {} is malformed", offset);
    records_.emplace_back(file, record);
    offset = record.end();
  }
  return OkStatus();
}

Status RowReader::Read(size_t record, const std::function<void(const RowHead&)>& visit) const {
  const std::string& name = saved_.files[records_[record].first].name;
  const StatusOr<std::string> bytes = ReadRecord(*disk_, name, records_[record].second);
  WEIR_TRY(Within("its rows in " + name, bytes.status()));
  const uint32_t table = TableOf(record);
  const TableRows rows{table, tables_[table].row_bytes(), *bytes};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].stamp >= saved_.marks[ShardOfId(rows[i].id, saved_.marks.size())][table].floor)
      visit(rows[i]);
  }
  return OkStatus();
}

StatusOr<RowData> RowReader::ReadForShard(size_t record, int shard, int shards) const {
  if (record >= records()) {
    RowData last{.marks = std::vector<TableMark>(tables_.size())};
    for (const std::vector<TableMark>& marks : saved_.marks) {
      for (size_t table = 0; table < tables_.size(); ++table)
        last.marks[table].step = std::max(last.marks[table].step, marks[table].step);
    }
    return last;
  }
  RowDataWriter writer;
  const uint32_t table = TableOf(record);
  const size_t row_bytes = tables_[table].row_bytes();
  WEIR_TRY(Read(record, [&](const RowHead& row) {
    if (std::cmp_equal(ShardOfId(row.id, shards), shard)) writer.Add(table, row, row_bytes);
  }));
  return writer.Take();
}

}  // namespace weir
