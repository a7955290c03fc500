// One file of the cache: values, a description, the first source's path, and a trailer.
#pragma once

#include "worker/data/cache.h"

namespace weir {

// The state of some files. Its hash changes whenever one of them is written or replaced.
struct Stamp {
  uint64_t hash = 0;
  int64_t bytes = 0;
  // A write that comes sooner than this may leave a file's times as they are.
  double unsettled_seconds = 0;

  // Empty unless all are regular files.
  static std::optional<Stamp> Of(const std::vector<std::string>& paths);
};

// Sets the checksum.
CacheValue Seal(std::shared_ptr<const char> values, size_t bytes, std::string description);

// Appends all but the values, which the spool has.
Status FinishEntry(Spool& spool, const CacheValue& made, const std::string& source,
                   const Stamp& stamp);

// Empty unless the entry is there, whole, and made from files with this stamp.
std::optional<CacheValue> OpenEntry(const std::string& path, const Stamp& stamp);

// Its first source has changed or gone, or it has not been used for a month.
bool IsStale(const std::string& path);

}  // namespace weir
