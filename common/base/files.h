// Files that appear whole or not at all.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"

namespace weir {

// The text for errno, such as "No such file or directory".
std::string SystemError();

// Owns a file descriptor; -1 is none.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();
  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

// Writes all of `bytes`; on failure returns false with errno set.
bool WriteAll(int fd, std::string_view bytes);

// Permissions, before the umask.
inline constexpr int kPlainFile = 0666;
inline constexpr int kSecretFile = 0600;
inline constexpr int kProgramFile = 0777;

// A file written under a temporary name, then synced and renamed. Until Commit succeeds, whatever
// was at `path` stays; destruction removes the temporary file.
class AtomicFile {
 public:
  static StatusOr<AtomicFile> Create(const std::string& path, int mode = kPlainFile);
  AtomicFile(AtomicFile&&) = default;
  ~AtomicFile();

  Status Append(std::string_view bytes);
  Status Commit();

 private:
  AtomicFile(std::string path, std::string temporary, Descriptor file)
      : path_(std::move(path)), temporary_(std::move(temporary)), file_(std::move(file)) {}

  std::string path_;
  std::string temporary_;
  Descriptor file_;
};

Status WriteFile(const std::string& path, std::string_view bytes, int mode = kPlainFile);

// Creates a folder and keeps other processes from locking it while the descriptor is open. Failures
// are bad input, and name the `key` that gave the path and the kind of `user`.
StatusOr<Descriptor> LockFolder(const std::string& path, const char* key, const char* user);

// Fails as bad input if the file is missing, unreadable or longer than `max_bytes`.
StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes);

}  // namespace weir
