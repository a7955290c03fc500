#pragma once

#include <memory>
#include <vector>

#include "common/job/job.h"

namespace weir {

// The place that checkpoint.mirror names: a folder, or a prefix in an S3-compatible store. A file's
// name is its path below that place. Every call blocks, and a file appears whole or not at all.
class MirrorStore {
 public:
  // Fails as bad input if this machine lacks the program that reaches the store.
  static StatusOr<std::unique_ptr<MirrorStore>> Open(const CheckpointSpec& spec);

  virtual ~MirrorStore() = default;

  // The files at the top and one folder down, with their sizes in bytes.
  virtual StatusOr<std::map<std::string, int64_t>> List() = 0;
  // Stores all of the open file, which has this many bytes.
  virtual Status Put(int file, int64_t bytes, const std::string& name) = 0;
  virtual Status Get(const std::string& name, int64_t bytes, const std::string& path) = 0;
  virtual Status Remove(const std::string& name) = 0;
};

// The time after which a transfer counts as hung. It allows for a link of 1 Mbit/s.
inline double MostTransferSeconds(int64_t bytes) { return 30 + 8e-6 * static_cast<double>(bytes); }

}  // namespace weir
