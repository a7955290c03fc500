#include "worker/table/row_parser.h"

#include <fast_float/fast_float.h>

#include <cfloat>
#include <cmath>
#include <utility>

#include "worker/table/quick_number.h"

namespace weir {
namespace {

using Use = Columns::Use;

constexpr char kNoMark = '\n';  // matches nothing, as a record has newlines only inside quotes

// Like ParseQuickly, but accepts any number that has no plus sign, spaces or quotes.
[[gnu::noinline, gnu::flatten]] const char* ParseInFull(const char* at, const char* end, char mark,
                                                        float& out) {
  double value = NAN;
  const fast_float::parse_options options(fast_float::general, mark);
  const char* stop = fast_float::from_chars_advanced(at, end, value, options).ptr;
  if (!(std::abs(value) <= FLT_MAX)) return nullptr;
  out = static_cast<float>(value);
  return stop;
}

}  // namespace

RowParser::RowParser(const TableLayout& layout, const Columns& columns, const Selection& selection)
    : layout_(layout), columns_(columns), selection_(selection), trusted_mark_(kNoMark) {
  Trust(selection.format.decimal);
}

void RowParser::Trust(char mark) {
  if (mark != 0 && mark != layout_.delimiter) trusted_mark_ = mark;
}

Status RowParser::Parse(const Chunk& chunk) {
  const std::vector<TextRecord>& records = chunk.records;
  rows_ = {.values = std::move(rows_.values)};
  codes_.clear();
  for (int64_t row = 0; row < std::ssize(records); ++row) {
    // The arrays grow row by row, so that a file with a wide header and short rows fails before
    // much memory is allocated.
    if (std::ssize(rows_.values) < (row + 1) * columns_.inputs)
      rows_.values.resize((row + 1) * columns_.inputs);
    rows_.labels.resize((row + 1) * columns_.labels);
    WEIR_TRY(ParseRow(records[row], row, chunk.text.data() + chunk.text.size()));
  }
  return OkStatus();
}

// Numbers are rounded to float64 first, so that they equal what NumPy and pandas make of them.
Status RowParser::ParseRow(const TextRecord& record, int64_t row, const char* chunk_end) {
  CellReader cells(record.text, layout_.delimiter);
  float* values = rows_.values.data() + row * columns_.inputs;
  for (size_t column = 0; column < layout_.width; ++column) {
    if (cells.done()) return WrongWidth(record);
    const Columns::Role role = columns_.roles[column];
    if (role.use == Use::kInput && !role.id && role.content == Content::kNumbers) {
      float& value = values[role.place];
      const char* stop =
          chunk_end - cells.at() < kQuickNumberReach
              ? nullptr
              : ParseQuickly(cells.at(), cells.end(), layout_.delimiter, trusted_mark_, value);
      if (stop == nullptr) stop = ParseInFull(cells.at(), cells.end(), trusted_mark_, value);
      if (stop != nullptr && cells.TakeUpTo(stop)) continue;
    }
    if (Status taken = TakeCell(cells.Next(), column, record.line, row); !taken.ok()) {
      const Status width = WrongWidth(record);  // a wrong cell count is the likelier cause
      return width.ok() ? taken : width;
    }
  }
  return cells.done() ? OkStatus() : WrongWidth(record);
}

// Returns OK if the record has the right number of cells. Empty cells after the last column are
// allowed.
[[gnu::noinline]] Status RowParser::WrongWidth(const TextRecord& record) const {
  size_t count = 0;
  bool excess = false;
  for (CellReader cells(record.text, layout_.delimiter); !cells.done(); ++count) {
    const Cell cell = cells.Next();
    excess = excess || (count >= layout_.width && !Trim(cell.raw).empty());
  }
  if (count >= layout_.width && !excess) return OkStatus();
  return Invalid("line {} has {} cell{}, but the table has {} columns", record.line, count,
                 count == 1 ? "" : "s", layout_.width);
}

[[gnu::noinline]] Status RowParser::TakeCell(const Cell& cell, size_t column, int64_t line,
                                             int64_t row) {
  const Columns::Role role = columns_.roles[column];
  if (role.id) rows_.ids.push_back(cell.Text());
  if (cell.quoted && cell.raw.find_first_of("\r\n") != std::string_view::npos &&
      std::cmp_greater_equal(std::ranges::count(cell.raw, layout_.delimiter) + 1, layout_.width))
    rows_.stray_quote_line = std::min(rows_.stray_quote_line, line);
  StatusOr<float> value = 0.0F;
  if (cell.broken && cell.raw.find_first_of("\r\n") != std::string_view::npos) {
    value = Invalid("its quote is not closed");
  } else if (role.use == Use::kLabel && selection_.classes) {
    value = ReadClass(cell, line);
  } else if (role.content != Content::kNumbers) {
    value = ReadText(cell, role, line);
  } else if (role.use != Use::kNone) {
    value = ReadValue(cell, role.use, line);
  }
  if (!value.ok()) {
    const std::string name = layout_.names.empty() ? "" : " (" + Quote(layout_.names[column]) + ")";
    return Within(fmt::format("line {}, column {}{}", line, column + 1, name), value.status());
  }
  if (role.use == Use::kLabel) rows_.labels[row * columns_.labels + role.place] = *value;
  if (role.use != Use::kInput) return OkStatus();
  rows_.values[row * columns_.inputs + role.place] = *value;
  if (std::isnan(*value) && (rows_.incomplete_rows.empty() || rows_.incomplete_rows.back() != row))
    rows_.incomplete_rows.push_back(row);
  return OkStatus();
}

StatusOr<float> RowParser::ReadValue(const Cell& cell, Use use, int64_t line) {
  const TableFormat& format = selection_.format;
  // In an unquoted cell of a comma-separated file, a point is not a thousands separator.
  const bool contrary = format.decimal == ',' && layout_.delimiter == ',' && !cell.quoted &&
                        cell.raw.find('.') != std::string_view::npos;
  if (const std::optional<Number> number = ParseNumber(cell.raw, format.decimal);
      number && !contrary) {
    if (std::abs(number->value) > FLT_MAX)
      return Invalid("{} is infinite, or too large for float32", Quote(cell.raw));
    rows_.marks.See(*number, cell.raw, line);
    if (number->sure || layout_.delimiter == ',') Trust(number->mark);
    return static_cast<float>(number->value);
  }
  if (IsMissing(cell.raw)) return ReadMissing(cell.raw, use);
  std::string remedy;
  if (use == Use::kLabel) {
    remedy = ", as labels are with the loss mse";
  } else if (format.decimal != 0 && ParseNumber(cell.raw)) {
    remedy =
        fmt::format(" with `{}`", format.Key("decimal", format.decimal == ',' ? "comma" : "point"));
  } else if (layout_.width == 1) {
    remedy = fmt::format("; if it is several, give `{}`", format.Key("delimiter"));
  } else if (selection_.known_inputs.empty() && selection_.known_text.empty()) {
    remedy = fmt::format("; if the column is no input, list it in `{}`, or if it is text in `{}`",
                         format.Key("ignore_columns"), format.Key("text_columns"));
  } else if (layout_.names.empty()) {
    remedy =
        fmt::format("; if the column is no input, list it in `{}`", format.Key("ignore_columns"));
  }
  return Invalid("{} is not a number{}", Quote(cell.raw), remedy);
}

StatusOr<float> RowParser::ReadText(const Cell& cell, Columns::Role role, int64_t line) {
  // Among words, `None` is a word. A column that may yet hold numbers follows their rule.
  if (role.content == Content::kOpen ? IsMissing(cell.raw)
                                     : IsMissingClass(Trim(cell.raw), cell.quoted))
    return ReadMissing(cell.raw, Use::kInput);
  TextCells& cells = rows_.text_cells[role.place];
  if (role.content == Content::kOpen && ParseNumber(cell.raw)) {
    cells.number_line = std::min(cells.number_line, line);
    return ReadValue(cell, Use::kInput, line);
  }
  cells.word_line = std::min(cells.word_line, line);
  return static_cast<float>(cells.words.Add(std::string(Trim(cell.Text()))));
}

StatusOr<float> RowParser::ReadClass(const Cell& cell, int64_t line) {
  const std::string text(Trim(cell.Text()));
  if (IsMissingClass(text, cell.quoted)) return ReadMissing(text, Use::kLabel);
  const auto [entry, added] = codes_.try_emplace(text, codes_.size());
  if (added) rows_.texts.push_back(text), rows_.text_lines.push_back(line);
  return static_cast<float>(entry->second);
}

StatusOr<float> RowParser::ReadMissing(std::string_view text, Use use) const {
  if (selection_.allow_missing) return NAN;
  return Invalid("{}; to go on, say `{}`{}",
                 Trim(text).empty() ? "the cell is empty" : Quote(text) + " is a missing value",
                 selection_.format.Key("missing", "drop"),
                 use == Use::kInput ? ", `mean` or `zero`" : "");
}

}  // namespace weir
