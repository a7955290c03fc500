// The contents of data files, before they are checked against a model.
#pragma once

#include <string>
#include <vector>

#include "common/job/data_spec.h"
#include "worker/io/array.h"

namespace weir {

// Says how to read data files and which columns to take. Only `allow_missing` applies to arrays as
// well as to tables.
struct Selection {
  TableFormat format;
  std::vector<std::string> label_columns;
  std::vector<std::string> ignore_columns;
  std::string id_column;
  bool keep_ids = false;
  bool needs_id = false;
  bool classes = false;  // whether the label is a class name and not a number
  // Whether the file has labels and no inputs. Without `label_columns`, all columns are then
  // labels.
  bool labels_only = false;
  bool allow_missing = false;
  // The column names that the model already has, if any. The columns are then matched by name and
  // taken in this order.
  std::vector<std::string> known_inputs;
  std::vector<std::string> known_labels;
};

// The rows of one or more data files. A missing value is stored as a NaN.
struct RawData {
  Array values;
  std::vector<int64_t> incomplete_rows;  // the rows that lack an input, in ascending order
  std::vector<std::string> notes;

  bool table = false;
  std::vector<std::string> columns;  // empty without a header, as is `label_columns`
  std::vector<std::string> label_columns;
  int64_t label_width = 0;
  std::vector<float> labels;  // for classes, these are indices into `texts`
  std::vector<std::string> texts;
  std::vector<std::string> text_places;  // "PATH: line N" where each text first occurs
  std::string id_name;
  std::vector<std::string> ids;
  // For each row of empty cells that was skipped, the index of the row after it.
  std::vector<int64_t> empty_rows;

  std::vector<std::string> files;
  uint64_t checksum = 0;  // covers the values and everything else that was read
};

}  // namespace weir
