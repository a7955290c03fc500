// What data files hold, before a model has had its say.
#pragma once

#include <string>
#include <vector>

#include "common/job/data_spec.h"
#include "worker/io/array.h"

namespace weir {

// What is wanted of the files. All but `allow_missing` is for tables.
struct Selection {
  TableFormat format;
  std::vector<std::string> label_columns;
  std::vector<std::string> ignore_columns;
  std::string id_column;
  bool keep_ids = false;
  bool needs_id = false;
  bool classes = false;      // the label is text
  bool labels_only = false;  // there are no inputs; without label_columns, all are labels
  bool allow_missing = false;
  // The names that the model knows, if any. Columns are then taken by these, in this order.
  std::vector<std::string> known_inputs;
  std::vector<std::string> known_labels;
};

// A missing value is a NaN.
struct RawData {
  Array values;
  std::vector<int64_t> gaps;  // the rows where one is missing, in order
  std::vector<std::string> notes;

  bool table = false;
  std::vector<std::string> columns;  // these two are empty without a header
  std::vector<std::string> label_columns;
  int64_t label_width = 0;
  std::vector<float> labels;  // of classes, indices into `texts`
  std::vector<std::string> texts;
  std::vector<std::string> text_places;  // "PATH: line N" of each one's first use
  std::string id_name;
  std::vector<std::string> ids;
  std::vector<int64_t> hollow;  // for each skipped row of empty cells, the next row

  std::vector<std::string> files;
  uint64_t checksum = 0;  // of all this
};

}  // namespace weir
