#include "worker/table/table_layout.h"

#include <algorithm>
#include <set>
#include <span>

#include "worker/table/number.h"
#include "worker/table/sample.h"

namespace weir {
namespace {

using Rows = std::span<const SampleRow>;

std::string NameOf(const Cell& cell) { return std::string(Trim(cell.Text())); }

// Consumes a first line such as "sep=;", which is how Excel names the delimiter.
void TakeDelimiterLine(TextFile& file, TableFormat& format) {
  const std::string_view line = file.head().substr(0, file.head().find(file.line_end()));
  if (!line.starts_with("sep=") || line.size() < 5 || !Trim(line.substr(5)).empty()) return;
  if (format.delimiter == 0) format.delimiter = line[4];
  file.Skip(line.size() + 1);
}

// Whether rows[0] is a title above the table. A spreadsheet pads such a row with delimiters.
bool IsTitle(Rows rows, size_t width) {
  const auto lone = [&](const SampleRow& row) {
    return row.filled() == 1 && (width > 2 || (width == 2 && row.kinds[0] != CellKind::kEmpty));
  };
  const auto complete = [&](const SampleRow& row) {
    return row.cells.size() == width && row.filled() + 1 >= width && !lone(row);
  };
  if (rows.size() < 2 || rows[0].Count(CellKind::kWord) == 0 || complete(rows[0])) return false;
  if (lone(rows[0]) && width > 2) return true;
  for (const SampleRow& row : rows.subspan(1)) {
    const size_t words = row.Count(CellKind::kWord);
    if (row.filled() + 1 >= width && !lone(row) && words > row.Count(CellKind::kNumber) &&
        words > rows.back().Count(CellKind::kWord))
      return true;
    if (complete(row)) break;
  }
  return false;
}

// Whether the row contains a column name that the job gives, or the names of all the model's
// inputs.
bool HasKnownNames(const SampleRow& row, const Selection& selection) {
  std::set<std::string> names;
  for (const Cell& cell : row.cells) names.insert(FoldName(NameOf(cell)));
  const auto has = [&](const std::string& name) { return names.contains(FoldName(name)); };
  const auto named = [&](const std::string& reference) {
    if (reference.starts_with("name:")) return has(reference.substr(5));
    return !reference.empty() && !ParseNumber(reference) && has(reference);
  };
  return named(selection.id_column) || std::ranges::any_of(selection.label_columns, named) ||
         std::ranges::any_of(selection.ignore_columns, named) ||
         std::ranges::any_of(selection.known_labels, named) ||
         (selection.known_inputs.size() > 2 && std::ranges::all_of(selection.known_inputs, has));
}

// Whether the first column could hold row names: its cells all differ, and are words or whole
// numbers.
bool HasRowNames(Rows body) {
  std::set<std::string_view> seen;
  return std::ranges::all_of(body, [&](const SampleRow& row) {
    const Cell& cell = row.cells[0];
    return seen.insert(cell.raw).second &&
           (row.kinds[0] == CellKind::kWord || cell.raw.find_first_of(".,") == SIZE_MAX);
  });
}

// Whether the first column clearly holds row names: its cells are words, are quoted, or count from
// 1 as R's do.
bool HasPlainRowNames(Rows body) {
  size_t count = 0;
  return std::ranges::all_of(body, [&](const SampleRow& row) {
    const bool counts = row.cells[0].raw == std::to_string(++count) && body.size() > 1;
    return counts || row.cells[0].quoted || row.kinds[0] == CellKind::kWord;
  });
}

// Describes the first row's cells above the numeric columns, as evidence of whether that row is a
// header.
struct HeaderEvidence {
  size_t columns = 0;
  size_t words = 0;
  size_t numbers = 0;
  bool counts = true;   // whether its numbers are 0, 1, 2..., which pandas uses as names
  size_t whole = 0;     // distinct whole numbers above columns that have only fractions
  size_t quoted = 0;    // quoted numbers above unquoted columns
  bool recurs = false;  // whether one of its words occurs again in the same column
};

HeaderEvidence Compare(const SampleRow& first, Rows body, size_t width) {
  HeaderEvidence evidence;
  const size_t shift = width - first.cells.size();
  std::set<std::string_view> whole;
  for (size_t at = 0; at < first.cells.size(); ++at) {
    size_t numbers = 0;
    size_t words = 0;
    size_t fractions = 0;
    bool quoted = false;
    for (const SampleRow& row : body) {
      if (row.cells.size() != width) continue;
      const std::string_view below = row.cells[at + shift].raw;
      const bool number = row.kinds[at + shift] == CellKind::kNumber;
      numbers += number ? 1 : 0;
      words += row.kinds[at + shift] == CellKind::kWord ? 1 : 0;
      fractions += number && below.find_first_of(".,") != SIZE_MAX ? 1 : 0;
      quoted = quoted || row.cells[at + shift].quoted;
      evidence.recurs = evidence.recurs || (!number && below == first.cells[at].raw);
    }
    if (numbers <= words) continue;
    ++evidence.columns;
    evidence.words += first.kinds[at] == CellKind::kWord ? 1 : 0;
    if (first.kinds[at] != CellKind::kNumber) continue;
    evidence.quoted += first.cells[at].quoted && !quoted ? 1 : 0;
    if (fractions == numbers && first.cells[at].raw.find_first_of(".,") == SIZE_MAX)
      whole.insert(first.cells[at].raw);
    evidence.counts =
        Trim(first.cells[at].raw) == std::to_string(evidence.numbers++) && evidence.counts;
  }
  evidence.whole = whole.size();
  evidence.counts = evidence.counts && evidence.numbers >= (whole.empty() ? 3U : 2U);
  return evidence;
}

// Returns nothing if the row could be either a header or data.
std::optional<bool> IsHeader(const SampleRow& first, Rows body, size_t width,
                             const Selection& selection) {
  const HeaderEvidence above = Compare(first, body, width);
  if (above.words > above.numbers || HasKnownNames(first, selection)) return true;
  if (above.columns == 0) return first.Count(CellKind::kNumber) == 0 && !above.recurs;
  const bool corner = first.kinds[0] == CellKind::kEmpty && HasRowNames(body);
  const bool unlike = above.numbers > 0 && (above.quoted == above.numbers ||
                                            (above.whole == above.numbers && above.whole >= 3));
  if (above.counts && (corner || above.words > 0)) return true;
  if (above.counts || corner || unlike || above.words > 0) return std::nullopt;
  return false;
}

Status NameColumns(const SampleRow& header, Rows body, const TableFormat& format,
                   TableLayout& layout) {
  if (header.cells.size() < layout.width) {  // R writes no name above its row names
    if (layout.width == 2 && !format.header) {
      return Invalid(
          "line {} has one cell and the rows below have two; say `{}` if they are numbers with "
          "decimal commas, `{}` if it is a title, or `{}` if they begin with row names",
          layout.first_line, format.Key("decimal", "comma"),
          format.Key("skip_rows", std::to_string(layout.first_line)), format.Key("header", "true"));
    }
    if (!HasRowNames(body) || !(format.header || HasPlainRowNames(body))) {
      return Invalid("line {}: the header has {} names, but the rows below have {} cells{}",
                     layout.first_line, header.cells.size(), layout.width,
                     HasRowNames(body) ? fmt::format("; if they begin with row names, say `{}`",
                                                     format.Key("header", "true"))
                                       : "");
    }
    layout.header_short = true;
    layout.names.emplace_back();
  }
  for (const Cell& cell : header.cells) layout.names.push_back(NameOf(cell));
  if (layout.names[0].starts_with("# ")) layout.names[0].erase(0, 2);  // as numpy.savetxt writes

  bool leading = true;
  for (size_t at = 0; at < layout.width; ++at) {
    const std::string& name = layout.names[at];
    // pandas gives that name to the index of a file that it has read and saved again.
    leading = leading && layout.width > 1 &&
              ((at == 0 && name.empty()) || name.starts_with("Unnamed: 0"));
    layout.added[at] =
        leading || (name.empty() && std::ranges::all_of(body, [&](const SampleRow& row) {
                      return at >= row.kinds.size() || row.kinds[at] == CellKind::kEmpty;
                    }));
    if (at == 0) layout.indexed = leading;
  }
  return OkStatus();
}

// A few words among numbers are taken for mistakes, which the parser then reports.
Content ContentOf(Rows body, size_t column, size_t width) {
  constexpr size_t kLeastWords = 5;
  size_t words = 0;
  size_t numbers = 0;
  for (const SampleRow& row : body) {
    if (column >= row.kinds.size()) continue;
    words += row.kinds[column] == CellKind::kWord ? 1 : 0;
    numbers += row.kinds[column] == CellKind::kNumber ? 1 : 0;
  }
  if (width == 1) return Content::kNumbers;  // words would mean an unknown delimiter
  if (words + numbers == 0) return Content::kOpen;
  const bool text = words > numbers || (words >= kLeastWords && 10 * words >= words + numbers);
  return text ? Content::kText : Content::kNumbers;
}

}  // namespace

StatusOr<TableLayout> ReadLayout(TextFile& file, const Selection& selection) {
  TableFormat format = selection.format;
  TakeDelimiterLine(file, format);
  WEIR_ASSIGN(const Sample sample, TakeSample(file.head(), file.line(), file.line_end(), format));
  TableLayout layout{.delimiter = sample.delimiter, .width = sample.width};
  layout.added.resize(layout.width);
  Rows rows = sample.rows;
  // Without a header, a row with all its cells is data, however many are empty.
  const auto may_be_title = [&] {
    return format.header != false || rows[0].cells.size() != layout.width;
  };
  for (; !format.skip_rows && may_be_title() && IsTitle(rows, layout.width); rows = rows.subspan(1))
    ++layout.titles;
  const SampleRow& first = rows[0];
  const Rows body = rows.subspan(1);
  layout.first_line = first.record.line;
  if (first.cells.size() > layout.width || first.cells.size() + 1 < layout.width) {
    return Invalid(
        "line {} has {} cells, but most rows have {}; if it is above the table, say `{}`{}",
        layout.first_line, first.cells.size(), layout.width,
        format.Key("skip_rows", std::to_string(layout.first_line)),
        layout.delimiter == ',' ? ". Decimal commas need quotes or another delimiter" : "");
  }
  const std::optional<bool> header =
      format.header ? format.header : IsHeader(first, body, layout.width, selection);
  if (!header) {
    return Invalid("line {}, which begins {}, may be a header or data; say `{}` or `{}`",
                   layout.first_line, Quote(first.record.text), format.Key("header", "true"),
                   format.Key("header", "false"));
  }
  if (*header) WEIR_TRY(NameColumns(first, body, format, layout));
  for (size_t column = 0; column < layout.width; ++column)
    layout.contents.push_back(ContentOf(*header ? body : rows, column, layout.width));
  file.Skip((*header ? first.record.text.end() : first.record.text.begin()) - file.head().begin());
  return layout;
}

}  // namespace weir
