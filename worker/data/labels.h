// From the labels of a file to a model's targets.
#pragma once

#include "common/job/description.h"
#include "worker/io/raw_data.h"

namespace weir {

// The names of a table's classes, in order. Empty if they are the numbers of the model's units.
StatusOr<std::vector<std::string>> LearnClasses(const RawData& raw, const ModelSpec& model);

// One class number a row, or one value for each unit; a NaN where the label is missing. The sheet
// is a table with label columns, or an array of labels.
StatusOr<Array> MakeTargets(const RawData& raw, const ModelSpec& model,
                            const std::vector<std::string>& classes);

}  // namespace weir
