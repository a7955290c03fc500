// The format of one file in the data cache. It holds the values, the description, the path of the
// first source, and a trailer.
#pragma once

#include "worker/data/cache.h"

namespace weir {

// Identifies the current version of some files. The hash changes whenever one of them is written or
// replaced.
struct Stamp {
  uint64_t hash = 0;
  int64_t bytes = 0;
  // How long to wait before reading the files. File times are coarse, so a write within this time
  // might not change the hash.
  double unsettled_seconds = 0;

  // Returns nothing unless all the paths are regular files.
  static std::optional<Stamp> Of(const std::vector<std::string>& paths);
};

// Returns a CacheValue with these contents and their checksum.
CacheValue WithChecksum(std::shared_ptr<const char> values, size_t bytes, std::string description);

// Completes an entry whose values are already in the spool.
Status FinishEntry(Spool& spool, const CacheValue& made, const std::string& source,
                   const Stamp& stamp);

// Returns nothing unless the entry exists, is intact, and was made from files with this stamp.
std::optional<CacheValue> OpenEntry(const std::string& path, const Stamp& stamp);

// Whether the entry can be deleted: its first source has changed or is gone, or it has not been
// used for 30 days.
bool IsStale(const std::string& path);

}  // namespace weir
