#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <memory>
#include <string_view>

#include "common/base/status.h"

namespace weir {

// Takes an array whose size is not known beforehand, in pieces from any thread and in any order.
class Spool {
 public:
  // Into an empty file, which must outlive the spool, or with -1 into memory.
  explicit Spool(int file = -1) : file_(file) {}
  Spool(const Spool&) = delete;
  ~Spool();

  // In memory, an array that is too large is bad input. A file's failure is ResourceExhausted.
  Status Write(size_t offset, std::string_view bytes);
  size_t size() const { return size_; }
  // The most bytes that it could hold.
  double Room() const;

  // After the last Write. A file is mapped, and may be closed afterwards.
  StatusOr<std::shared_ptr<const char>> Finish();

 private:
  Status Grow(size_t bytes);

  const int file_;
  std::atomic<size_t> size_ = 0;

  absl::Mutex mutex_;  // shared to write into the memory, exclusive to move it
  char* memory_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::atomic<size_t> capacity_ = 0;
};

// A file's first `bytes`, to read.
StatusOr<std::shared_ptr<const char>> MapFile(int file, size_t bytes);

}  // namespace weir
