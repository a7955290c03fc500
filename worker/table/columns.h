#pragma once

#include "worker/table/table_layout.h"

namespace weir {

// Says which of a file's columns are inputs, labels or ids.
struct Columns {
  enum class Use : uint8_t { kNone, kInput, kLabel };
  struct Role {
    Use use = Use::kNone;
    bool id = false;
    Content content = Content::kNumbers;  // of an input
    uint32_t place = 0;                   // the index among the inputs or among the labels
  };

  std::vector<Role> roles;
  std::vector<uint8_t> chosen_text;  // as in RawData
  int64_t inputs = 0;
  int64_t labels = 0;
  std::vector<std::string> input_names;  // empty without a header, as is `label_names`
  std::vector<std::string> label_names;
  std::optional<std::string> id_name;
  std::vector<std::string> unknown;  // columns that the model does not have, which are left out
};

// Applies the selection to a table. Fails if a column that it needs is absent or ambiguous.
StatusOr<Columns> AssignColumns(const TableLayout& layout, const Selection& selection);

// Lists the first few names for a message, as in "'a', 'b' and 5 more".
std::string SomeOf(const std::vector<std::string>& names);

}  // namespace weir
