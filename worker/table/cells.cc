#include "worker/table/cells.h"

#include <algorithm>
#include <utility>

#include "common/base/encoding.h"

namespace weir {
namespace {

constexpr size_t kNone = std::string_view::npos;

// Returns the position after the quote that closes the one at `opening`, or kNone.
size_t QuoteEnd(std::string_view text, size_t opening) {
  for (size_t at = opening + 1; (at = text.find('"', at)) != kNone; at += 2) {
    if (at + 1 == text.size() || text[at + 1] != '"') return at + 1;
  }
  return kNone;
}

bool OpensCell(std::string_view record, size_t quote, char delimiter) {
  while (delimiter != ' ' && quote > 0 && record[quote - 1] == ' ') --quote;
  return quote == 0 || record[quote - 1] == delimiter;
}

// Returns the position of the first line end that is outside quotes, or kNone. `end` is the
// position of the text's first line end.
size_t RecordEnd(std::string_view text, size_t end, Syntax syntax) {
  for (size_t at = 0; end != kNone;) {
    const size_t quote = text.substr(0, end).find('"', at);
    if (quote == kNone) break;
    at = OpensCell(text, quote, syntax.delimiter) ? QuoteEnd(text, quote) : quote + 1;
    if (at > end) end = text.find(syntax.line_end, at);
  }
  return end;
}

bool IsBlank(std::string_view record, char delimiter) {
  return std::ranges::all_of(record, [&](char c) {
    return c == delimiter || c == ' ' || c == '\t' || c == '"' || c == '\x1a';  // DOS's end of file
  });
}

}  // namespace

size_t SplitRecords(std::string_view text, Syntax syntax, int64_t& line,
                    std::vector<TextRecord>& records, size_t most,
                    std::vector<size_t>* empty_rows) {
  std::string_view rest = text;
  while (records.size() < most) {
    const size_t line_end = rest.find(syntax.line_end);
    const size_t end = RecordEnd(rest, line_end, syntax);
    if (end == kNone) break;
    std::string_view record = rest.substr(0, end);
    while (record.ends_with('\r')) record.remove_suffix(1);
    while (syntax.delimiter == ' ' && record.ends_with(' ')) record.remove_suffix(1);
    if (!IsBlank(record, syntax.delimiter)) {
      records.push_back({record, line});
    } else if (empty_rows != nullptr &&
               (record.find('"') != kNone || record.find(syntax.delimiter) != kNone)) {
      empty_rows->push_back(records.size());
    }
    line += 1 + std::count(rest.begin() + line_end, rest.begin() + end, syntax.line_end);
    rest.remove_prefix(end + 1);
  }
  return text.size() - rest.size();
}

std::string Cell::Text() const {
  std::string text = ToUtf8(raw);
  if (!quoted) return text;
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); at += text[at] == '"' ? 2 : 1) text[kept++] = text[at];
  text.resize(kept);
  return text;
}

std::pair<Cell, const char*> CellReader::Find(std::string_view rest, char delimiter) {
  size_t start = std::min(rest.find_first_not_of(' '), rest.size());
  // Consecutive spaces count as one.
  if (delimiter == ' ') rest.remove_prefix(std::exchange(start, 0));
  const size_t closed = rest.substr(start).starts_with('"') ? QuoteEnd(rest, start) : kNone;
  const size_t stop = std::min(rest.find(delimiter, closed == kNone ? 0 : closed), rest.size());
  Cell cell{.raw = rest.substr(0, stop), .broken = rest.find_first_not_of(' ', closed) < stop};
  if (closed != kNone && !cell.broken)
    cell = {rest.substr(start + 1, closed - start - 2), /*quoted=*/true};
  return {cell, rest.begin() + stop};
}

std::string Quote(std::string_view text) {
  constexpr size_t kMostBytes = 40;
  const std::string whole = ToUtf8(text);
  if (whole.size() <= kMostBytes) return "'" + whole + "'";
  size_t end = kMostBytes;
  while ((whole[end] & 0xc0) == 0x80) --end;  // do not cut a UTF-8 character in two
  return "'" + whole.substr(0, end) + "...'";
}

}  // namespace weir
