#pragma once

#include "worker/io/spool.h"
#include "worker/table/row_parser.h"

namespace weir {

// Reads CSV and TSV files into one sheet, on all cores. The first file's columns decide.
class TableReader {
 public:
  // `spool` and `raw` must outlive the reader.
  TableReader(Selection selection, Spool& spool, RawData& raw)
      : selection_(std::move(selection)), spool_(spool), raw_(raw) {}

  // Of several faults, the one on the earliest line is returned, without the path.
  Status Append(const std::string& path, InputFile input);

 private:
  void Note(const std::string& text);
  Status Adopt(const std::string& path, const TableLayout& layout, const Columns& columns);
  Status ReadRows(TextFile& file, const TableLayout& layout, const Columns& columns);
  Status Keep(ParsedRows& rows, int64_t first, int64_t count);

  Selection selection_;
  Spool& spool_;
  RawData& raw_;
  std::string path_;
  std::string first_path_;

  absl::Mutex mutex_;  // while rows are read, guards the sheet's lists and these
  DecimalDetector marks_;
  int64_t swallowing_line_ = INT64_MAX;
  std::unordered_map<std::string, size_t> codes_;
  std::vector<int64_t> text_rows_;  // the chunk in which each text's place was found
};

}  // namespace weir
