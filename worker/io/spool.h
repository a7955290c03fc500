#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <memory>
#include <string_view>

#include "common/base/status.h"

namespace weir {

// Collects an array whose size is not known in advance, in a file or in memory. Any thread may
// write pieces of it, in any order.
class Spool {
 public:
  // Writes into `file`, which must be empty and stay open as long as the spool exists. With -1,
  // writes into memory.
  explicit Spool(int file = -1) : file_(file) {}
  Spool(const Spool&) = delete;
  ~Spool();

  // Fails with InvalidArgument if the array does not fit in memory, and with ResourceExhausted if
  // the file cannot be written.
  Status Write(size_t offset, std::string_view bytes);
  size_t size() const { return size_; }
  // An upper bound on the bytes that the spool could hold.
  double Room() const;

  // Returns the array. Call after the last Write. A file is mapped into memory, and may be closed
  // afterwards.
  StatusOr<std::shared_ptr<const char>> Finish();

 private:
  Status Grow(size_t bytes);

  const int file_;
  std::atomic<size_t> size_ = 0;

  // Held shared to write into the memory, and exclusively to reallocate it.
  absl::Mutex mutex_;
  char* memory_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::atomic<size_t> capacity_ = 0;
};

// Maps the first `bytes` of the file, read-only. The mapping lasts as long as the pointer.
StatusOr<std::shared_ptr<const char>> MapFile(int file, size_t bytes);

}  // namespace weir
