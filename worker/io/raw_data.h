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
  std::vector<std::string> text_columns;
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
  // For each of the model's input columns, 1 if it has text. If this is empty, the files decide.
  std::vector<uint8_t> known_text;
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
  // For each input column, its distinct texts and how often each occurs. The column's values are
  // then indices into that list. The list is empty for a column of numbers.
  std::vector<std::vector<std::string>> words;
  std::vector<std::vector<int64_t>> word_counts;
  std::vector<uint8_t>
      chosen_text;  // for each input column, 1 if the job or the model calls it text

  std::string id_name;
  std::vector<std::string> ids;
  // For each row of empty cells that was skipped, the index of the row after it.
  std::vector<int64_t> empty_rows;

  std::vector<std::string> files;
  uint64_t checksum = 0;  // covers the values and everything else that was read

  // Whether the labels are in `labels`, and not in `values`.
  bool has_label_cells() const { return table || label_width > 0; }
};

}  // namespace weir
