// Where a job's data is, and how its files are written. docs/data.md describes the keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/schema.h"

namespace weir {

// What is not given here is worked out from the file.
struct TableFormat {
  char delimiter = 0;
  char decimal = 0;
  std::optional<bool> header;
  std::optional<int64_t> skip_rows;
  std::string encoding;
  bool from_flags = false;  // of `eval` and `predict`, not from a job

  // How the user would give a key, for messages: "data.skip_rows: 2" or "--skip-rows 2".
  std::string Key(std::string name, std::string_view value = "") const;
};

// Each takes the character or its name, such as tab.
StatusOr<char> ParseDelimiter(std::string_view text);
StatusOr<char> ParseDecimal(std::string_view text);

struct DataFiles {
  std::string inputs;  // a path, or a pattern for several
  std::string labels;  // likewise; empty if they are not in files of their own
  bool reconstructs = false;
  // Each is a name or an index.
  std::vector<std::string> label_columns;
  std::vector<std::string> ignore_columns;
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
  std::string folder;  // empty: in the user's cache
};

struct DataSpec {
  DataFiles train;  // without inputs if the job has no data yet
  std::optional<DataFiles> test;
  std::optional<DataFiles> validation;
  double validation_split = 0;
  Normalize normalize = Normalize::kNone;
  Missing missing = Missing::kError;
  CacheSpec cache;

  bool validates() const { return validation || validation_split > 0; }
};

}  // namespace weir
