// How a built-in model reads data. It is learnt from the training rows and kept in the model file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/names.h"

namespace weir {

// What becomes of an empty cell.
enum class Missing : uint8_t { kError, kMean, kZero, kDrop };
constexpr auto Names(Missing) { return NameList("error", "mean", "zero", "drop"); }

// Applied to raw inputs as (x - shift) * scale. Each holds one value, or one for each input.
struct InputScaling {
  std::vector<float> shift = {0};
  std::vector<float> scale = {1};
};

struct Schema {
  int64_t inputs = 0;
  InputScaling scaling;
  // An empty list means that they are numbered from 0.
  std::vector<std::string> columns;
  std::vector<std::string> classes;
  std::vector<std::string> label_columns;
  bool reconstructs = false;  // the targets are the scaled inputs
  Missing missing = Missing::kError;
  std::vector<float> means;  // of the raw columns, if a job has needed them
};

}  // namespace weir
