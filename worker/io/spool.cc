#include "worker/io/spool.h"

#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace weir {

Spool::~Spool() { std::free(memory_); }

double Spool::Room() const {
  const auto memory = static_cast<double>(MachineMemoryBytes());
  struct statvfs disk {};
  if (file_ < 0 || fstatvfs(file_, &disk) != 0) return memory;
  return std::max(memory, static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize));
}

// realloc moves a large block by remapping its pages, so growing neither copies nor touches memory.
Status Spool::Grow(size_t bytes) {
  const absl::MutexLock lock(&mutex_);
  if (bytes <= capacity_) return OkStatus();
  const size_t capacity = bytes + bytes / 4;
  void* grown = static_cast<double>(bytes) < Room() ? std::realloc(memory_, capacity) : nullptr;
  if (grown == nullptr) {
    return Invalid("over {} of values do not fit in memory; such data needs a cache with room",
                   HumanBytes(static_cast<double>(capacity_)));
  }
  memory_ = static_cast<char*>(grown);
  capacity_ = capacity;
  return OkStatus();
}

Status Spool::Write(size_t offset, std::string_view bytes) {
  const size_t end = offset + bytes.size();
  for (size_t size = size_; size < end && !size_.compare_exchange_weak(size, end);) {
  }
  if (file_ < 0) {
    if (end > capacity_) WEIR_TRY(Grow(end));
    const absl::ReaderMutexLock lock(&mutex_);
    std::ranges::copy(bytes, memory_ + offset);
    return OkStatus();
  }
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(file_, bytes.data(), bytes.size(), static_cast<off_t>(end - bytes.size()));
    if (written < 0 && errno != EINTR) return absl::ResourceExhaustedError(SystemError());
    if (written > 0) bytes.remove_prefix(written);
  }
  return OkStatus();
}

StatusOr<std::shared_ptr<const char>> Spool::Finish() {
  if (file_ >= 0) return MapFile(file_, size_);
  const absl::MutexLock lock(&mutex_);
  return std::shared_ptr<char>(std::exchange(memory_, nullptr), std::free);
}

StatusOr<std::shared_ptr<const char>> MapFile(int file, size_t bytes) {
  if (bytes == 0) return std::shared_ptr<const char>();
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) return absl::ResourceExhaustedError(SystemError());
  return std::shared_ptr<char>(static_cast<char*>(start),
                               [bytes](char* mapped) { munmap(mapped, bytes); });
}

}  // namespace weir
