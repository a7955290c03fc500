#pragma once

#include "worker/io/spool.h"
#include "worker/table/row_parser.h"

namespace weir {

// Reads one or more CSV or TSV files into one RawData, on several threads. The first file
// determines the columns, and later files must match it.
class TableReader {
 public:
  // `spool` and `raw` must outlive the reader.
  TableReader(Selection selection, Spool& spool, RawData& raw)
      : selection_(std::move(selection)), spool_(spool), raw_(raw) {}

  // Adds the file's rows. If the file has several errors, returns the one on the earliest line. The
  // error does not name the path.
  Status Append(const std::string& path, InputFile input);

  // Call after the last file. Fails if a column that was left open has both words and numbers.
  Status Finish();

 private:
  void KeepContents(Columns& columns);
  void MergeTextCells(ParsedRows& rows, int64_t count);
  void Note(const std::string& text);
  Status BeginFile(const std::string& path, const TableLayout& layout, const Columns& columns);
  Status ReadRows(TextFile& file, const TableLayout& layout, const Columns& columns);
  Status StoreRows(ParsedRows& rows, int64_t first, int64_t count);

  Selection selection_;
  Spool& spool_;
  RawData& raw_;
  std::string path_;
  std::string first_path_;
  std::vector<Content> contents_;  // of the inputs, as the first file has decided

  // While rows are read, this guards the members below and the labels, texts, ids and incomplete
  // rows of `raw_`.
  absl::Mutex mutex_;
  DecimalDetector marks_;
  std::map<uint32_t, TextCells> text_cells_;
  int64_t stray_quote_line_ = INT64_MAX;
  std::unordered_map<std::string, size_t> codes_;
  // For each text, the first row of the earliest chunk that has it.
  std::vector<int64_t> text_rows_;
};

}  // namespace weir
