// Converts the labels in a file to a model's targets.
#pragma once

#include "common/job/description.h"
#include "worker/io/raw_data.h"

namespace weir {

// Returns one name for each distinct value among the texts: first numbers by value, and then words
// by their bytes. 1 and 1.0 are one value, and so are a word's composed and decomposed forms.
std::vector<std::string> DistinctNames(const std::vector<std::string>& texts);

// Returns each text's index in `names`, or -1. A text that matches no name is matched again while
// ignoring letter case, spaces and underscores.
std::vector<int> FindNames(const std::vector<std::string>& texts,
                           const std::vector<std::string>& names);

// Returns the names of a table's classes, in the order of the output units. Returns no names if the
// labels already are unit numbers, or if the loss has no classes.
StatusOr<std::vector<std::string>> LearnClasses(const RawData& raw, const ModelSpec& model);

// Returns one class number for each row or, with mse, one value for each output unit. A missing
// label is a NaN. `raw` is a table with label columns, or an array of labels.
StatusOr<Array> MakeTargets(const RawData& raw, const ModelSpec& model,
                            const std::vector<std::string>& classes);

}  // namespace weir
