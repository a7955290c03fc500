#pragma once

#include "worker/io/raw_data.h"
#include "worker/table/text_file.h"

namespace weir {

// What a column holds. The first rows leave it open if they have no value in it.
enum class Content : uint8_t { kNumbers, kText, kOpen };

// The structure of a table: its delimiter, its columns and the line on which it begins.
struct TableLayout {
  char delimiter = 0;
  size_t width = 0;
  std::vector<std::string> names;  // one for each column, or none without a header
  std::vector<Content> contents;   // one for each column, by the first rows
  // The program that saved the table may have added columns: row names at the left, and empty ones.
  // `indexed` is whether the first column has row names, and `added` flags all such columns.
  bool indexed = false;
  bool header_short = false;  // whether the header has no cell above the row names
  std::vector<bool> added;
  int64_t first_line = 0;  // the line of the header, or else of the first row
  size_t titles = 0;       // the number of rows above that line
};

// Detects whatever the selection's format does not specify, and advances the file to its first row
// of data. If the file could be read in two ways, fails and names the job key that decides.
StatusOr<TableLayout> ReadLayout(TextFile& file, const Selection& selection);

}  // namespace weir
