// A disk cache of what has been computed from data files, so that later processes need not parse
// them again.
#pragma once

#include <functional>
#include <vector>

#include "common/job/data_spec.h"
#include "worker/io/spool.h"

namespace weir {

struct CacheValue {
  std::shared_ptr<const char> values;
  std::string description;
  uint64_t checksum = 0;  // covers the values and the description
  bool mapped = false;    // whether `values` is mapped from a file in the cache
};

// Writes the values to the spool, and returns the description: any other bytes to keep with them.
using Maker = std::function<StatusOr<std::string>(Spool&)>;

// Returns the result of `make`, from the cache if possible. The result must depend only on the
// files in `sources` and on `request`. If several processes ask at once, one calls `make` and the
// others wait for it.
//
// Small files and pipes are not cached. If the cache cannot be used, this logs a warning and keeps
// the result in memory, for which it may call `make` a second time.
StatusOr<CacheValue> Cached(const CacheSpec& spec, const std::vector<std::string>& sources,
                            const std::string& request, const Maker& make);

}  // namespace weir
