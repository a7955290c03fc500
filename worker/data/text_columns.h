// Turns a table's columns of text into inputs, with one input for each value of a column.
#pragma once

#include "worker/data/dataset.h"
#include "worker/io/raw_data.h"

namespace weir {

// Sets the schema's `categories` and `inputs` from the training data. Fails, and names all such
// columns, if some look like ids or free text.
Status LearnCategories(const RawData& raw, const TableFormat& format, Schema& schema);

// Returns how a table's columns become the schema's inputs, or nothing if it has no text. Adds a
// note for each column with values that the training data did not have.
StatusOr<std::vector<ColumnEncoding>> EncodeColumns(const RawData& raw, const Schema& schema,
                                                    std::vector<std::string>& notes);

// The names of the model's inputs, such as "size" and "colour=red". Empty without column names.
std::vector<std::string> InputNames(const Schema& schema);

}  // namespace weir
