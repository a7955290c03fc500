#pragma once

#include <unordered_map>

#include "worker/table/columns.h"
#include "worker/table/number.h"

namespace weir {

// The rows of one chunk. The members mean what they do in a RawData, and rows count from the
// chunk's.
struct ParsedRows {
  std::vector<float> values;  // may be longer than the rows
  std::vector<int64_t> gaps;
  std::vector<float> labels;
  std::vector<std::string> texts;
  std::vector<int64_t> text_lines;
  std::vector<std::string> ids;
  DecimalDetector marks;
  int64_t swallowing_line = INT64_MAX;  // the first with a quote that may have swallowed a row
};

// One thread's. All three arguments must outlive it.
class RowParser {
 public:
  RowParser(const TableLayout& layout, const Columns& columns, const Selection& selection);

  // Stops at the first fault, and names its line and column.
  Status Parse(const Chunk& chunk);
  // Until the next call.
  ParsedRows& rows() { return rows_; }

 private:
  Status ParseRow(const Record& record, int64_t row, const char* chunk_end);
  Status TakeCell(const Cell& cell, size_t column, int64_t line, int64_t row);
  StatusOr<float> ReadValue(const Cell& cell, Columns::Use use, int64_t line);
  StatusOr<float> ReadClass(const Cell& cell, int64_t line);
  StatusOr<float> Gap(std::string_view text, Columns::Use use) const;
  Status WrongWidth(const Record& record) const;
  void Trust(char mark);

  const TableLayout& layout_;
  const Columns& columns_;
  const Selection& selection_;
  char trusted_mark_;  // numbers with another take the slow way, which notes it
  ParsedRows rows_;
  std::unordered_map<std::string, size_t> codes_;
};

}  // namespace weir
