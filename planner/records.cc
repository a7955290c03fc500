#include "planner/records.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/base/text.h"
#include "worker/table/columns.h"
#include "worker/table/number.h"

namespace weir {
namespace {

constexpr size_t kMostRows = 100'000;

}  // namespace

StatusOr<Records> Records::Read(const std::string& path, const std::vector<std::string>& required) {
  Records records;
  records.path_ = path;
  const auto read = [&]() -> Status {
    WEIR_ASSIGN(InputFile input, InputFile::Open(path));
    WEIR_ASSIGN(TextFile file, TextFile::Open(std::move(input), "", 0));
    WEIR_ASSIGN(const TableLayout layout, ReadLayout(file, {.format = {.header = true}}));
    for (const std::string& name : layout.names) records.names_.push_back(FoldName(name));
    for (const std::string& name : required) {
      if (const auto count = std::ranges::count(records.names_, FoldName(name)); count != 1)
        return Invalid("it needs one column '{}', and has {}", name, SomeOf(layout.names));
    }
    // The first number with an unambiguous decimal separator decides it for the whole table.
    records.decimal_known_ = layout.delimiter == ',';
    bool decided = false;
    Chunk chunk;
    do {
      WEIR_TRY(file.Next(layout.delimiter, chunk));
      for (const TextRecord& record : chunk.records) {
        if (records.size() == kMostRows) return Invalid("it has more than {} rows", kMostRows);
        Row& row = records.rows_.emplace_back(Row{record.line});
        for (CellReader cells(record.text, layout.delimiter); !cells.done();) {
          const std::optional<weir::Number> number =
              ParseNumber(row.cells.emplace_back(Trim(cells.Next().Text())));
          if (decided || !number || number->mark == 0 || !number->sure) continue;
          records.decimal_ = number->mark;
          records.decimal_known_ = decided = true;
        }
        while (row.cells.size() > layout.width && row.cells.back().empty()) row.cells.pop_back();
        if (row.cells.size() != layout.width)
          return Invalid("line {} has {} cells, but the table has {} columns", row.line,
                         row.cells.size(), layout.width);
      }
    } while (!chunk.records.empty());
    return records.rows_.empty() ? Invalid("it has a header and no rows") : OkStatus();
  };
  WEIR_TRY(Within(path, read()));
  return records;
}

void Records::Fail(size_t row, const std::string& column, const std::string& cause) {
  status_.Update(Invalid("{}: line {}, {}: {}", path_, rows_[row].line, column, cause));
}

std::string Records::Text(size_t row, const std::string& column) const {
  const auto found = std::ranges::find(names_, FoldName(column));
  return found == names_.end() ? "" : rows_[row].cells[found - names_.begin()];
}

std::optional<double> Records::Number(size_t row, const std::string& column, double least,
                                      double most) {
  return Parse(row, column, Text(row, column), least, most);
}

std::optional<double> Records::Price(size_t row, const std::string& column) {
  std::string text = Text(row, column);
  if (text.starts_with('$')) text.erase(0, 1);
  const std::optional<weir::Number> alone = ParseNumber(text);
  if (alone && !alone->sure && text.find(decimal_) == std::string::npos)
    Fail(row, column, Quote(text) + " may have decimals or thousands; write it another way");
  return Parse(row, column, text, 0, 1e6);
}

Status Records::CheckOptional(std::span<const std::string_view> columns) const {
  for (const std::string_view column : columns) {
    const std::string folded = FoldName(std::string(column));
    const auto count = std::ranges::count(names_, folded);
    if (count > 1) return Invalid("{}: it has the column '{}' twice", path_, column);
    for (const std::string& name : names_) {
      const auto is_it = [&](std::string_view known) {
        return FoldName(std::string(known)) == name;
      };
      if (count == 0 && std::ranges::none_of(columns, is_it) &&
          NearestWord(name, std::array{std::string_view(folded)}))
        LogWarning("{}: the column {} is ignored; did you mean '{}'?", path_, Quote(name), column);
    }
  }
  return OkStatus();
}

std::optional<double> Records::Parse(size_t row, const std::string& column, const std::string& text,
                                     double least, double most) {
  if (IsMissing(text)) return std::nullopt;
  const std::optional<weir::Number> number = ParseNumber(text, decimal_known_ ? decimal_ : 0);
  if (number && !number->sure) {
    Fail(row, column, Quote(text) + " may have decimals or thousands; write it another way");
  } else if (number && number->value >= least && number->value <= most) {
    return number->value;
  }
  Fail(row, column,
       fmt::format("expected a number from {:g} to {:g}, found {}", least, most, Quote(text)));
  return least;
}

double Records::RequiredNumber(size_t row, const std::string& column, double least, double most) {
  const std::optional<double> number = Number(row, column, least, most);
  if (!number) Fail(row, column, "a number is missing");
  return number.value_or(least);
}

}  // namespace weir
