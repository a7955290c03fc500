#include "worker/data/read_files.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "common/base/files.h"
#include "worker/data/array_file.h"
#include "worker/data/cache.h"
#include "worker/data/packing.h"
#include "worker/table/table_reader.h"

namespace weir {
namespace {

constexpr const char* kWildcards = "*?[";
// Raise this whenever a file would be read differently, so that older cache entries are not used.
constexpr int kReaderVersion = 3;

bool Exists(const std::filesystem::path& path) {
  std::error_code unused;
  return std::filesystem::exists(path, unused);
}

// Splits "FILE.npz:NAME" into the file's pattern and the array's name, which may be empty.
std::pair<std::string, std::string> SplitArrayName(const std::string& pattern) {
  constexpr std::string_view kMark = ".npz:";
  const size_t at = pattern.rfind(kMark);
  if (at == std::string::npos || Exists(pattern)) return {pattern, ""};
  return {pattern.substr(0, at + kMark.size() - 1), pattern.substr(at + kMark.size())};
}

// Opens the file or, in an .npz file, one of its arrays.
StatusOr<InputFile> OpenInput(const std::string& path, const std::string& array) {
  WEIR_ASSIGN(InputFile input, InputFile::Open(path));
  std::vector<std::string> arrays;
  if (input.start().starts_with("PK") && std::filesystem::is_regular_file(path)) {
    for (const std::string& name : InputFile::ListArchive(path)) {
      if (name.ends_with(".npy")) arrays.push_back(name.substr(0, name.size() - 4));
    }
  }
  if (arrays.empty()) return input;
  if (array.empty() && arrays.size() > 1) {
    return Invalid("it has the arrays {}; name one after a colon, as in {}:{}", SomeOf(arrays),
                   FileName(path), arrays[0]);
  }
  if (!array.empty() && std::ranges::count(arrays, array) == 0)
    return Invalid("it has no array {}, but {}", Quote(array), SomeOf(arrays));
  return InputFile::OpenInArchive(path, (array.empty() ? arrays[0] : array) + ".npy");
}

// Returns the matching paths in sorted order. A path that exists is taken literally, even if it has
// wildcard characters. So are the existing folders at the start of a pattern.
StatusOr<std::vector<std::string>> Expand(const std::string& pattern) {
  if (pattern.find_first_of(kWildcards) == std::string::npos || Exists(pattern))
    return std::vector{pattern};
  std::filesystem::path folder = pattern;
  while (!folder.empty() && !Exists(folder)) folder = folder.parent_path();
  std::string escaped;
  for (const char c : folder.string()) escaped += c == '/' ? "/" : std::string{'\\', c};
  escaped += pattern.substr(folder.string().size());
  glob_t found{};
  glob(escaped.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (paths.empty()) return Invalid("{}: no file matches", pattern);
  std::ranges::sort(paths);
  return paths;
}

template <typename S, typename Visit>
void RawDataFields(S& raw, Visit visit) {
  visit(raw.values.type, raw.values.rows, raw.values.width, raw.incomplete_rows, raw.notes,
        raw.table, raw.columns, raw.label_columns, raw.label_width, raw.labels, raw.texts,
        raw.text_places, raw.id_name, raw.ids, raw.empty_rows, raw.words, raw.word_counts,
        raw.chosen_text);
}

// Returns all that the result of reading depends on, apart from the files, as a key for the cache.
std::string Request(const Selection& wanted) {
  const TableFormat& format = wanted.format;
  return Pack(kReaderVersion, format.delimiter, format.decimal,
              format.header ? static_cast<int>(*format.header) : -1, format.skip_rows.value_or(-1),
              format.encoding, wanted.label_columns, wanted.ignore_columns, wanted.id_column,
              wanted.keep_ids, wanted.needs_id, wanted.classes, wanted.labels_only,
              wanted.allow_missing, wanted.known_inputs, wanted.known_labels, wanted.text_columns,
              wanted.known_text);
}

StatusOr<std::string> ReadFiles(const std::vector<std::string>& paths, const std::string& array,
                                const Selection& selection, Spool& spool) {
  RawData raw;
  TableReader tables(selection, spool, raw);
  const auto append = [&](const std::string& path) -> Status {
    WEIR_ASSIGN(InputFile input, OpenInput(path, array));
    const bool table = !IsArrayFile(input.start());
    if (std::exchange(raw.table, table) != table && raw.values.rows > 0)
      return Invalid("tables and arrays cannot be mixed, and {} is the other kind", paths[0]);
    return table ? tables.Append(path, std::move(input))
                 : AppendArrayFile(path, input, selection, spool, raw);
  };
  for (const std::string& path : paths) WEIR_TRY(Within(path, append(path)));
  WEIR_TRY(Within(paths[0], tables.Finish()));
  std::string description;
  RawDataFields(raw, [&](const auto&... fields) { description = Pack(fields...); });
  return description;
}

}  // namespace

bool NamesAFile(const std::string& pattern) {
  const StatusOr<std::vector<std::string>> paths = Expand(SplitArrayName(pattern).first);
  return paths.ok() && Exists(paths->front());
}

StatusOr<RawData> ReadRawData(const std::string& pattern, const Selection& selection,
                              const CacheSpec& cache) {
  RawData raw;
  const std::pair<std::string, std::string> split = SplitArrayName(pattern);
  const std::string& array = split.second;
  WEIR_ASSIGN(raw.files, Expand(split.first));
  WEIR_ASSIGN(CacheValue made,
              Cached(cache, raw.files, Request(selection) + array,
                     [&](Spool& spool) { return ReadFiles(raw.files, array, selection, spool); }));
  RawDataFields(raw, [&](auto&... fields) { Unpack(made.description, fields...); });
  raw.values.path = pattern;
  raw.values.data = std::move(made.values);
  raw.values.mapped = made.mapped;
  raw.checksum = made.checksum;
  return raw;
}

}  // namespace weir
