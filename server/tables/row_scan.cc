#include "server/tables/row_scan.h"

namespace weir {
namespace {

constexpr size_t kMostKeptBytes = size_t{256} << 20;
// A scan for few changed rows returns after this many, so that it does not hold up training.
constexpr size_t kMostRowsAtOnce = size_t{1} << 17;

}  // namespace

std::vector<TableMark> MarksOf(std::span<const RowTable> tables) {
  std::vector<TableMark> marks;
  for (const RowTable& table : tables) marks.push_back(table.mark());
  return marks;
}

RowScan::RowScan(std::span<const RowTable> tables)
    : tables_(tables), marks_(MarksOf(tables)), since_(tables.size()) {}

void RowScan::SkipUnchanged(std::span<const TableMark> since) {
  if (since.size() == since_.size()) since_.assign(since.begin(), since.end());
}

bool RowScan::Includes(uint32_t table, const RowHead& row) const {
  return row.stamp > std::max<int64_t>(since_[table].step, 0) &&
         (row.stamp <= marks_[table].step || !exact_);
}

bool RowScan::Needs(uint32_t table, RowPlace place, const RowHead& row) const {
  return exact_ && std::pair(table, place) >= std::pair(table_, place_) && Includes(table, row);
}

void RowScan::Keep(RowData rows) {
  kept_bytes_ += Bytes(rows.payload).size();
  kept_.push_back(std::move(rows));
  exact_ = exact_ && kept_bytes_ <= kMostKeptBytes;
}

// Kept rows go first, which frees their memory.
RowData RowScan::Next() {
  RowDataWriter writer;
  for (; !kept_.empty() && !writer.full(); kept_.pop_front()) {
    const char* next = Bytes(kept_.front().payload).data();
    for (const TablePart& part : kept_.front().parts) {
      const size_t row_bytes = tables_[part.table].spec().row_bytes();
      for (uint32_t i = 0; i < part.count; ++i, next += row_bytes)
        writer.Add(part.table, *reinterpret_cast<const RowHead*>(next), row_bytes);
    }
    kept_bytes_ -= Bytes(kept_.front().payload).size();
  }
  for (size_t seen = 0; table_ < tables_.size() && !writer.full() && seen < kMostRowsAtOnce;) {
    const RowMap& map = tables_[table_].map(place_.map);
    const size_t row_bytes = tables_[table_].spec().row_bytes();
    for (; place_.index < map.end() && !writer.full() && ++seen < kMostRowsAtOnce; ++place_.index) {
      if (Includes(table_, map[place_.index])) writer.Add(table_, map[place_.index], row_bytes);
    }
    if (place_.index < map.end()) break;
    place_ = {(place_.map + 1) % RowTable::kMaps, 0};
    if (place_.map == 0) ++table_;
  }
  RowData data = writer.Take();
  if (done()) data.marks = marks_;
  return data;
}

}  // namespace weir
