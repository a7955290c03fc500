#pragma once

#include "worker/io/raw_data.h"
#include "worker/table/text_file.h"

namespace weir {

struct TableLayout {
  char delimiter = 0;
  size_t width = 0;
  std::vector<std::string> names;  // of every column; empty without a header
  // The columns that a saving program has added: a first one of row names, and empty ones.
  bool indexed = false;
  bool header_short = false;  // that first one has no header cell at all
  std::vector<bool> added;
  int64_t first_line = 0;  // of the header or the first row
  size_t titles = 0;       // rows above that
};

// Works out what the selection's format leaves open, and moves the file to its first row of data.
// Where the file could be read in two ways, it fails and names the key that settles it.
StatusOr<TableLayout> ReadLayout(TextFile& file, const Selection& selection);

}  // namespace weir
