#include "worker/table/table_reader.h"

#include <algorithm>
#include <cmath>

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/thread_pool.h"

namespace weir {
namespace {

constexpr size_t kMaxClasses = size_t{1} << 20;
constexpr size_t kMostNotes = 10;
constexpr int kMostThreads = 16;  // reading is serial, and cannot keep more threads busy

template <typename T>
void MoveInto(std::vector<T>& part, int64_t first, std::vector<T>& whole) {
  if (part.empty()) return;
  whole.resize(std::max(whole.size(), first + part.size()));
  std::ranges::move(part, whole.begin() + first);
}

}  // namespace

Status TableReader::Append(const std::string& path, InputFile input) {
  const TableFormat& format = selection_.format;
  WEIR_ASSIGN(TextFile file,
              TextFile::Open(std::move(input), format.encoding, format.skip_rows.value_or(0)));
  WEIR_ASSIGN(const TableLayout layout, ReadLayout(file, selection_));
  WEIR_ASSIGN(Columns columns, AssignColumns(layout, selection_));
  WEIR_TRY(BeginFile(path, layout, columns));
  KeepContents(columns);
  const int64_t before = raw_.values.rows;
  marks_ = {};
  stray_quote_line_ = INT64_MAX;
  const size_t empty_rows_before = raw_.empty_rows.size();
  WEIR_TRY(ReadRows(file, layout, columns));
  if (raw_.values.rows == before) return Invalid("it has a header and no rows");
  std::ranges::sort(raw_.incomplete_rows);
  if (const size_t count = raw_.empty_rows.size() - empty_rows_before; count > 0)
    Note(
        fmt::format("skipped {} row{} of empty cells among the data", count, count > 1 ? "s" : ""));
  if (stray_quote_line_ != INT64_MAX)
    Note(fmt::format("a cell in quotes on line {} goes on over what looks like more rows",
                     stray_quote_line_));
  if (selection_.known_inputs.empty()) selection_.known_inputs = raw_.columns;
  if (selection_.known_labels.empty()) selection_.known_labels = raw_.label_columns;
  return marks_.CheckUnambiguous(layout.delimiter, format);
}

void TableReader::KeepContents(Columns& columns) {
  const bool first = contents_.empty();
  contents_.resize(columns.inputs);
  for (Columns::Role& role : columns.roles) {
    if (role.use != Columns::Use::kInput) continue;
    if (first) contents_[role.place] = role.content;
    role.content = contents_[role.place];
  }
}

Status TableReader::Finish() {
  for (const auto& [place, cells] : text_cells_) {
    if (cells.words.words().empty()) continue;
    if (cells.number_line != INT64_MAX) {
      return Invalid(
          "the column {} has a number on line {} and a word on line {}; if it is text, list it in "
          "`{}`",
          raw_.columns.empty() ? fmt::format("of input {}", place) : Quote(raw_.columns[place]),
          cells.number_line, cells.word_line, selection_.format.Key("text_columns"));
    }
    raw_.words.resize(raw_.values.width);
    raw_.word_counts.resize(raw_.values.width);
    raw_.words[place] = cells.words.words();
    raw_.word_counts[place] = cells.words.counts();
  }
  return OkStatus();
}

// Turns the chunk's indices of words into the table's.
void TableReader::MergeTextCells(ParsedRows& rows, int64_t count) {
  for (const auto& [place, cells] : rows.text_cells) {
    std::vector<float> indices;
    {
      const absl::MutexLock lock(&mutex_);
      TextCells& all = text_cells_[place];
      all.word_line = std::min(all.word_line, cells.word_line);
      all.number_line = std::min(all.number_line, cells.number_line);
      for (size_t i = 0; i < cells.words.words().size(); ++i) {
        indices.push_back(
            static_cast<float>(all.words.Add(cells.words.words()[i], cells.words.counts()[i])));
      }
    }
    for (int64_t row = 0; cells.number_line == INT64_MAX && row < count; ++row) {
      float& value = rows.values[row * raw_.values.width + place];
      if (!std::isnan(value)) value = indices[static_cast<size_t>(value)];
    }
  }
}

void TableReader::Note(const std::string& text) {
  if (raw_.notes.size() < kMostNotes) raw_.notes.push_back(path_ + ": " + text);
}

Status TableReader::BeginFile(const std::string& path, const TableLayout& layout,
                              const Columns& columns) {
  path_ = path;
  if (layout.header_short)
    Note("the header is one name short, so the first column is taken for row names");
  if (layout.titles > 0) Note(fmt::format("the table begins on line {}", layout.first_line));
  if (!columns.unknown.empty()) Note("the model has no use for " + SomeOf(columns.unknown));
  if (first_path_.empty()) {
    first_path_ = path;
    raw_.values = {.type = ElementType::kF32, .width = columns.inputs};
    raw_.label_width = columns.labels;
    raw_.columns = columns.input_names;
    raw_.label_columns = columns.label_names;
    raw_.chosen_text = columns.chosen_text;
    raw_.id_name = columns.id_name.value_or("");
  }
  if (columns.inputs != raw_.values.width || columns.labels != raw_.label_width) {
    return Invalid("it has {} columns in use, but {} has {}", columns.inputs + columns.labels,
                   first_path_, raw_.values.width + raw_.label_width);
  }
  if (!selection_.id_column.empty() && selection_.keep_ids &&
      columns.id_name.has_value() == raw_.id_name.empty())
    return Invalid("only one of it and {} has the id column", first_path_);
  return OkStatus();
}

// The threads take turns to read a chunk and count its rows, which fixes each row's index in the
// array. They then parse and write their chunks in parallel.
Status TableReader::ReadRows(TextFile& file, const TableLayout& layout, const Columns& columns) {
  absl::Mutex reading;  // guards the file, the count of rows and the failure
  Status failure;
  int64_t failed_row = INT64_MAX;
  const auto fail = [&](const Status& status, int64_t row) {
    if (!status.ok() && row < failed_row) failure = status, failed_row = row;
  };
  const auto work = [&] {
    RowParser parser(layout, columns, selection_);
    Chunk chunk;
    Status status;
    for (int64_t first = 0;;) {
      {
        const absl::MutexLock lock(&reading);
        fail(status, first);
        first = raw_.values.rows;
        if (failure.ok()) fail(file.Next(layout.delimiter, chunk), first);
        if (!failure.ok() || chunk.records.empty()) return;
        for (const size_t next : chunk.empty_rows)
          raw_.empty_rows.push_back(first + static_cast<int64_t>(next));
        raw_.values.rows += std::ssize(chunk.records);
      }
      status = parser.Parse(chunk);
      if (status.ok()) status = StoreRows(parser.rows(), first, std::ssize(chunk.records));
    }
  };
  ThreadPool pool(file.is_whole() ? 1 : std::min(UsableCores(), kMostThreads),
                  /*keep_denormals=*/true);
  pool.ForEach(pool.size(), [&](size_t /*index*/, size_t /*thread*/) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      const absl::MutexLock lock(&reading);
      fail(Failed("out of memory"), 0);
    }
  });
  return failure;
}

Status TableReader::StoreRows(ParsedRows& rows, int64_t first, int64_t count) {
  MergeTextCells(rows, count);
  const size_t row_bytes = raw_.values.width * sizeof(float);
  WEIR_TRY(spool_.Write(first * row_bytes,
                        {reinterpret_cast<const char*>(rows.values.data()), count * row_bytes}));
  const absl::MutexLock lock(&mutex_);
  marks_.Merge(rows.marks);
  stray_quote_line_ = std::min(stray_quote_line_, rows.stray_quote_line);
  std::vector<float> codes;
  for (size_t i = 0; i < rows.texts.size(); ++i) {
    const auto [entry, added] = codes_.try_emplace(rows.texts[i], codes_.size());
    if (added) {
      raw_.texts.push_back(rows.texts[i]);
      raw_.text_places.emplace_back();
      text_rows_.push_back(INT64_MAX);
    }
    if (const size_t code = entry->second; first < text_rows_[code]) {
      text_rows_[code] = first;
      raw_.text_places[code] = fmt::format("{}: line {}", path_, rows.text_lines[i]);
    }
    codes.push_back(static_cast<float>(entry->second));
  }
  if (codes_.size() > kMaxClasses)
    return Invalid("its labels are of more than {} classes", HumanCount(kMaxClasses));
  for (float& label : rows.labels) {
    if (selection_.classes && !std::isnan(label)) label = codes[static_cast<size_t>(label)];
  }
  MoveInto(rows.labels, first * raw_.label_width, raw_.labels);
  MoveInto(rows.ids, first, raw_.ids);
  for (const int64_t row : rows.incomplete_rows) raw_.incomplete_rows.push_back(first + row);
  return OkStatus();
}

}  // namespace weir
