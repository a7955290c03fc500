// Where a job's data is, and how its files are written. docs/data.md describes the keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/schema.h"

namespace weir {

// The syntax of a text table, such as a CSV file. A member that is zero or empty is detected from
// the file.
struct TableFormat {
  char delimiter = 0;
  char decimal = 0;
  std::optional<bool> header;
  std::optional<int64_t> skip_rows;
  std::string encoding;
  bool from_flags = false;  // true if it came from the flags of `weir eval` or `weir predict`

  // Spells a key as the user would write it, for messages: "data.skip_rows: 2" or "--skip-rows 2".
  std::string Key(std::string name, std::string_view value = "") const;
};

// Both functions accept the character itself or its name, such as "tab" or "comma".
StatusOr<char> ParseDelimiter(std::string_view text);
StatusOr<char> ParseDecimal(std::string_view text);

// The files of one data set: the training, test or validation data.
struct DataFiles {
  std::string inputs;  // a path, or a pattern that matches several files
  std::string labels;  // a path or a pattern; empty if the labels have no files of their own
  // This is true for an autoencoder (`labels: inputs`), whose targets are its inputs.
  bool reconstructs = false;
  // A column is given by its name or by its index.
  std::vector<std::string> label_columns;
  std::vector<std::string> ignore_columns;
  std::vector<std::string> text_columns;  // used only for the training data
  std::string id_column;
  TableFormat format;

  bool labelled() const { return !labels.empty() || reconstructs || !label_columns.empty(); }
};

enum class Normalize : uint8_t { kNone, kGlobal, kStandard, kMinMax, kMaxAbs };
constexpr auto Names(Normalize) {
  return NameList("none", "global", "standard", "minmax", "maxabs");
}

struct CacheSpec {
  bool enabled = true;
  std::string folder;  // if empty, the user's cache folder is used
};

struct DataSpec {
  DataFiles train;  // its `inputs` is empty if the job has no `data` section
  std::optional<DataFiles> test;
  std::optional<DataFiles> validation;
  double validation_split = 0;
  Normalize normalize = Normalize::kNone;
  Missing missing = Missing::kError;
  CacheSpec cache;

  bool validates() const { return validation || validation_split > 0; }
};

}  // namespace weir
