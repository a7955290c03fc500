// What has been made from data files, kept on disk for the next process.
#pragma once

#include <functional>
#include <vector>

#include "common/job/data_spec.h"
#include "worker/io/spool.h"

namespace weir {

struct CacheValue {
  std::shared_ptr<const char> values;
  std::string description;
  uint64_t checksum = 0;  // of both
  bool mapped = false;    // from the cache
};

// Fills the spool and returns the description.
using Maker = std::function<StatusOr<std::string>(Spool&)>;

// Returns what `make` makes from the files in `sources`; `request` is all else that it depends on.
// Of processes that ask at once, one makes it and the others wait. Small files and pipes are not
// cached. If the cache fails, that is a warning, and `make` is called again to fill memory.
StatusOr<CacheValue> Cached(const CacheSpec& spec, const std::vector<std::string>& sources,
                            const std::string& request, const Maker& make);

}  // namespace weir
