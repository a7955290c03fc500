// The syntax of CSV: RFC 4180's, with any delimiter and line end. A quote is only special at the
// start of a cell, where spaces may stand before it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weir {

struct Syntax {
  char delimiter = 0;  // 0: there is one column
  char line_end = '\n';
};

// One row's text, without its line end.
struct Record {
  std::string_view text;
  int64_t line = 0;  // where it begins, from 1
};

// Appends the whole records of `text` that are not blank, up to `most` in all, and returns the
// bytes that it has passed. `line` is that of the text's start, and moves on with it. A blank
// record with delimiters or quotes adds the index of the next to `hollow`.
size_t SplitRecords(std::string_view text, Syntax syntax, int64_t& line,
                    std::vector<Record>& records, size_t most = SIZE_MAX,
                    std::vector<size_t>* hollow = nullptr);

struct Cell {
  std::string_view raw;  // without the quotes around it
  bool quoted = false;
  bool broken = false;  // text follows its closing quote, and `raw` has it all

  // In UTF-8, with doubled quotes made single.
  std::string Text() const;
};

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

  // For a caller that reads the next cell itself: TakeUpTo passes it if it ends at `stop`.
  const char* at() const { return at_; }
  const char* end() const { return end_; }
  bool TakeUpTo(const char* stop) {
    if (stop == end_) return done_ = true;
    if (*stop != delimiter_) return false;
    at_ = stop + 1;
    return true;
  }

 private:
  // The first cell, and where it ends.
  static std::pair<Cell, const char*> Find(std::string_view rest, char delimiter);

  const char* at_;
  const char* end_;
  char delimiter_;
  bool done_ = false;
};

// Someone's text in quotes, cut short for a message.
std::string Quote(std::string_view text);

}  // namespace weir
