#pragma once

#include "common/job/data_spec.h"
#include "common/job/description.h"
#include "worker/data/dataset.h"

namespace weir {

// A dataset, and what else was learned from reading its files.
struct Samples {
  Dataset data;
  bool has_missing_values = false;
  std::string id_name;
  std::vector<std::string> ids;  // indexed by array row, including rows outside the subset
  std::vector<std::string> notes;
  std::vector<std::string> files;  // the files that the inputs came from
  uint64_t checksum = 0;

  // Gives the dataset the schema's scaling and its replacements for missing values.
  void ApplySchema(const Schema& schema);
};

// Reads inputs and labels for a model. If the schema has no inputs yet, its width, column names and
// classes are set from the files. Otherwise the files must match it. Rows that `schema.missing`
// drops are left out of the dataset's subset.
StatusOr<Samples> LoadSamples(const DataFiles& files, const ModelSpec& model, Schema& schema,
                              const CacheSpec& cache, bool keep_ids = false);

}  // namespace weir
