#pragma once

#include "common/job/data_spec.h"
#include "common/job/description.h"
#include "worker/data/dataset.h"

namespace weir {

// A dataset, and what else its files have told.
struct Samples {
  Dataset data;
  bool has_gaps = false;
  std::string id_name;
  std::vector<std::string> ids;  // by the arrays' rows
  std::vector<std::string> notes;
  std::vector<std::string> files;  // of the inputs
  uint64_t checksum = 0;

  // Takes over the scaling and the values for gaps.
  void Follow(const Schema& schema);
};

// Reads files for a model. A schema without inputs gets its width, names and classes from them;
// otherwise they have to fit it. Rows that `schema.missing` drops are left out of the subset.
StatusOr<Samples> LoadSamples(const DataFiles& files, const ModelSpec& model, Schema& schema,
                              const CacheSpec& cache, bool keep_ids = false);

}  // namespace weir
