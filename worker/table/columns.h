#pragma once

#include "worker/table/table_layout.h"

namespace weir {

// What becomes of each of a file's columns.
struct Columns {
  enum class Use : uint8_t { kNone, kInput, kLabel };
  struct Role {
    Use use = Use::kNone;
    bool id = false;
    uint32_t place = 0;  // among the inputs or the labels
  };

  std::vector<Role> roles;
  int64_t inputs = 0;
  int64_t labels = 0;
  std::vector<std::string> input_names;  // these are empty without a header
  std::vector<std::string> label_names;
  std::optional<std::string> id_name;
  std::vector<std::string> unknown;  // to the model, and so left out
};

StatusOr<Columns> AssignColumns(const TableLayout& layout, const Selection& selection);

// "'a', 'b' and 5 more"
std::string SomeOf(const std::vector<std::string>& names);

}  // namespace weir
