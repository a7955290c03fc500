#include "worker/table/sample.h"

#include <algorithm>
#include <map>

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "worker/table/number.h"

namespace weir {
namespace {

constexpr size_t kSampleRows = 200;

// The result of splitting the start of a file at one candidate delimiter.
struct Trial {
  char delimiter = 0;
  std::vector<TextRecord> records;
  size_t width = 1;
  // The number of records with that width. It is 0 if most records have only one cell.
  size_t agreeing = 0;
};

Trial Try(std::string_view head, int64_t line, Syntax syntax) {
  Trial trial{syntax.delimiter};
  SplitRecords(head, syntax, line, trial.records, kSampleRows);
  std::vector<size_t> widths;
  // Widths are weighed by their cells, so that a few rows of data outweigh many short titles.
  std::map<size_t, size_t> cells;
  for (const TextRecord& record : trial.records) {
    size_t& width = widths.emplace_back();
    for (CellReader reader(record.text, syntax.delimiter); !reader.done() && width <= kMaxColumns;
         reader.Next())
      ++width;
    if (width > 1) cells[width] += width;
  }
  for (const auto& [width, total] : cells) {
    if (trial.width == 1 || total >= trial.width * trial.agreeing)
      trial.width = width, trial.agreeing = total / width;
  }
  const auto from_first = std::span(std::ranges::find(widths, trial.width), widths.end());
  if (2 * std::ranges::count(from_first, 1U) > std::ssize(from_first))
    trial.width = 1, trial.agreeing = 0;
  return trial;
}

// Chooses the delimiter that gives the most rows the same width. A tie goes to the earlier
// candidate, because commas may be decimal marks and ids may contain bars.
Trial ChooseDelimiter(std::string_view head, int64_t line, char line_end,
                      const TableFormat& format) {
  if (format.delimiter != 0) return Try(head, line, {format.delimiter, line_end});
  Trial best;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    if (head.find(delimiter) == std::string_view::npos) continue;
    Trial trial = Try(head, line, {delimiter, line_end});
    const bool decimals = delimiter == format.decimal && trial.width == 2 &&
                          head.find('"') == std::string_view::npos &&
                          ParseNumber(trial.records.back().text, format.decimal);
    if (trial.agreeing > best.agreeing && !decimals) best = std::move(trial);
  }
  return best.agreeing > 0 ? best : Try(head, line, {0, line_end});
}

CellKind KindOf(const Cell& cell) {
  if (ParseNumber(cell.raw)) return CellKind::kNumber;
  if (Trim(cell.raw).empty()) return CellKind::kEmpty;
  return IsMissing(cell.raw) ? CellKind::kMissing : CellKind::kWord;
}

}  // namespace

size_t SampleRow::Count(CellKind kind) const { return std::ranges::count(kinds, kind); }

StatusOr<Sample> TakeSample(std::string_view head, int64_t line, char line_end,
                            const TableFormat& format) {
  const Trial trial = ChooseDelimiter(head, line, line_end, format);
  if (trial.records.empty()) {
    if (head.find('"') == std::string_view::npos) return Invalid("it has no rows");
    return Invalid("a quote in its first row is never closed");
  }
  Sample sample{trial.delimiter};
  size_t widest = 1;  // not counting empty cells at the end of a row
  for (const TextRecord& record : trial.records) {
    SampleRow& row = sample.rows.emplace_back(SampleRow{record});
    for (CellReader reader(record.text, trial.delimiter); !reader.done();) {
      if (row.cells.size() == kMaxColumns) {
        return Invalid("line {}: it has more than the limit of {} columns", record.line,
                       HumanCount(kMaxColumns));
      }
      row.kinds.push_back(KindOf(row.cells.emplace_back(reader.Next())));
      if (row.kinds.back() != CellKind::kEmpty) widest = std::max(widest, row.cells.size());
    }
  }
  sample.width = std::min(trial.width, widest);
  for (SampleRow& row : sample.rows) {
    while (row.cells.size() > sample.width && row.kinds.back() == CellKind::kEmpty)
      row.cells.pop_back(), row.kinds.pop_back();
  }
  return sample;
}

}  // namespace weir
