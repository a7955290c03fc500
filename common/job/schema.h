// Describes how a built-in model reads its data. The schema is derived from the training rows and
// is stored in the model file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/names.h"

namespace weir {

// What to do with an empty cell.
enum class Missing : uint8_t { kError, kMean, kZero, kDrop };
constexpr auto Names(Missing) { return NameList("error", "mean", "zero", "drop"); }

// A raw input x becomes (x - shift) * scale. Each vector holds either one value for all inputs or
// one value for each input.
struct InputScaling {
  std::vector<float> shift = {0};
  std::vector<float> scale = {1};
};

struct Schema {
  int64_t inputs = 0;  // of the model, after text columns are encoded
  InputScaling scaling;
  // The names of the input columns, the classes and the label columns. An empty list means that
  // they have no names and are numbered from 0.
  std::vector<std::string> columns;
  std::vector<std::string> classes;
  std::vector<std::string> label_columns;
  // For each input column, the values that it has if it is text. Such a column becomes one input
  // for each of them. The whole list is empty if no column is text.
  std::vector<std::vector<std::string>> categories;
  bool reconstructs = false;  // true for an autoencoder, whose targets are the scaled inputs
  Missing missing = Missing::kError;
  std::vector<float> means;  // of each input before scaling; empty if no job has needed them

  // The number of input columns in the data.
  int64_t column_count() const { return categories.empty() ? inputs : std::ssize(categories); }
};

}  // namespace weir
