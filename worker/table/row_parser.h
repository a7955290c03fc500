#pragma once

#include <map>
#include <unordered_map>

#include "worker/table/columns.h"
#include "worker/table/number.h"
#include "worker/table/word_counts.h"

namespace weir {

// What has been found in an input column that is text, or that may be.
struct TextCells {
  WordCounts words;
  // The first lines with each kind of cell, in a column whose content is open.
  int64_t word_line = INT64_MAX;
  int64_t number_line = INT64_MAX;
};

// The parsed rows of one chunk. The members mean the same as in RawData, except that rows are
// counted from the start of the chunk.
struct ParsedRows {
  std::vector<float> values;  // may have unused values after the last row
  std::vector<int64_t> incomplete_rows;
  std::vector<float> labels;
  std::vector<std::string> texts;
  std::vector<int64_t> text_lines;
  std::map<uint32_t, TextCells> text_cells;  // by the place among the inputs
  std::vector<std::string> ids;
  DecimalDetector marks;
  // The first line with a quoted cell that looks as if it contains further rows, which suggests a
  // stray quote.
  int64_t stray_quote_line = INT64_MAX;
};

// Converts chunks of a table to numbers. Each thread needs its own parser. All three constructor
// arguments must outlive it.
class RowParser {
 public:
  RowParser(const TableLayout& layout, const Columns& columns, const Selection& selection);

  // Stops at the first error, and names its line and column.
  Status Parse(const Chunk& chunk);
  // The result of Parse. It is valid until Parse is called again.
  ParsedRows& rows() { return rows_; }

 private:
  Status ParseRow(const TextRecord& record, int64_t row, const char* chunk_end);
  Status TakeCell(const Cell& cell, size_t column, int64_t line, int64_t row);
  StatusOr<float> ReadValue(const Cell& cell, Columns::Use use, int64_t line);
  StatusOr<float> ReadText(const Cell& cell, Columns::Role role, int64_t line);
  StatusOr<float> ReadClass(const Cell& cell, int64_t line);
  StatusOr<float> ReadMissing(std::string_view text, Columns::Use use) const;
  Status WrongWidth(const TextRecord& record) const;
  void Trust(char mark);

  const TableLayout& layout_;
  const Columns& columns_;
  const Selection& selection_;
  // The decimal mark that the fast paths accept. A number with another mark goes through ReadValue,
  // which records that mark.
  char trusted_mark_;
  ParsedRows rows_;
  std::unordered_map<std::string, size_t> codes_;
};

}  // namespace weir
