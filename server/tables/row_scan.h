#pragma once

#include <deque>

#include "server/tables/row_table.h"

namespace weir {

// Reads the rows of some tables as they were when the scan was made, one RowData at a time, while
// training may go on. The owner passes it each row that is about to change and that it still needs.
class RowScan {
 public:
  // `tables` must outlive the scan.
  explicit RowScan(std::span<const RowTable> tables);

  // From now on, leaves out the rows that have not changed since these marks, if there are any.
  void SkipUnchanged(std::span<const TableMark> since);
  // After the last rows, every call returns an empty RowData that is last() too.
  RowData Next();
  bool done() const { return table_ == tables_.size() && kept_.empty(); }

  // Whether the row has to be kept before it changes. Several threads may ask at once.
  bool Needs(uint32_t table, RowPlace place, const RowHead& row) const;
  void Keep(RowData rows);
  // False once too many rows have waited to be read. The scan then gives later rows as they are.
  bool exact() const { return exact_; }

 private:
  bool Includes(uint32_t table, const RowHead& row) const;

  std::span<const RowTable> tables_;
  std::vector<TableMark> marks_;
  std::vector<TableMark> since_;
  uint32_t table_ = 0;  // this and `place_` are where the next row is read
  RowPlace place_;
  std::deque<RowData> kept_;
  size_t kept_bytes_ = 0;
  bool exact_ = true;
};

std::vector<TableMark> MarksOf(std::span<const RowTable> tables);

}  // namespace weir
