// Splits CSV text into records and cells. The syntax is that of RFC 4180, with any delimiter and
// any line end. A quote is special only at the start of a cell, where spaces may precede it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weir {

struct Syntax {
  char delimiter = 0;  // 0 if there is only one column
  char line_end = '\n';
};

// One row's text, without its line end.
struct TextRecord {
  std::string_view text;
  int64_t line = 0;  // the line on which it begins, counted from 1
};

// Appends the complete records of `text` to `records` until that has `most`, and returns the number
// of bytes consumed. `line` is the line number of the text's start, and is advanced past those
// bytes.
//
// Blank records are skipped. For each one that has delimiters or quotes, the index of the next
// record is added to `empty_rows`.
size_t SplitRecords(std::string_view text, Syntax syntax, int64_t& line,
                    std::vector<TextRecord>& records, size_t most = SIZE_MAX,
                    std::vector<size_t>* empty_rows = nullptr);

struct Cell {
  std::string_view raw;  // without the quotes around it
  bool quoted = false;
  bool broken = false;  // whether text follows the closing quote; `raw` is then the whole cell

  // Returns the cell in UTF-8, with doubled quotes made single.
  std::string Text() const;
};

// Reads the cells of one record from left to right. The record's text must outlive the reader and
// its cells.
class CellReader {
 public:
  CellReader(std::string_view record, char delimiter)
      : at_(record.begin()), end_(record.end()), delimiter_(delimiter) {}

  bool done() const { return done_; }
  Cell Next() {  // inline, so that a parser's loop can keep the reader in registers
    const auto [cell, stop] = Find({at_, end_}, delimiter_);
    TakeUpTo(stop);
    return cell;
  }

  // These are for a caller that parses the next cell itself. If the cell ends at `stop`, TakeUpTo
  // moves past it and returns true.
  const char* at() const { return at_; }
  const char* end() const { return end_; }
  bool TakeUpTo(const char* stop) {
    if (stop == end_) return done_ = true;
    if (*stop != delimiter_) return false;
    at_ = stop + 1;
    return true;
  }

 private:
  // Returns the first cell of `rest` and the position at which it ends.
  static std::pair<Cell, const char*> Find(std::string_view rest, char delimiter);

  const char* at_;
  const char* end_;
  char delimiter_;
  bool done_ = false;
};

// Puts text from a file in quotes for a message, and shortens it if it is long.
std::string Quote(std::string_view text);

}  // namespace weir
