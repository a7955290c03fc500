// File descriptors, folder locks, and files that are written atomically.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"

namespace weir {

// Returns the text for the current errno, such as "No such file or directory".
std::string SystemError();

// Returns the part of a path after its last slash.
inline std::string FileName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Owns a file descriptor and closes it on destruction. The value -1 means no descriptor.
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

// Permissions for new files, before the umask is applied.
inline constexpr int kPlainFile = 0666;
inline constexpr int kSecretFile = 0600;
inline constexpr int kProgramFile = 0777;

// Writes a file under a temporary name. Commit syncs it and renames it to `path`. Until Commit
// succeeds, an existing file at `path` is unchanged, and the destructor removes the temporary file.
class AtomicFile {
 public:
  static StatusOr<AtomicFile> Create(const std::string& path, int mode = kPlainFile);
  AtomicFile(AtomicFile&&) = default;
  ~AtomicFile();

  Status Append(std::string_view bytes);
  // For writing in place of Append.
  int descriptor() const { return file_.get(); }
  Status Commit();

 private:
  AtomicFile(std::string path, std::string temporary, Descriptor file)
      : path_(std::move(path)), temporary_(std::move(temporary)), file_(std::move(file)) {}

  std::string path_;
  std::string temporary_;
  Descriptor file_;
};

// Writes a whole file through an AtomicFile.
Status WriteFile(const std::string& path, std::string_view bytes, int mode = kPlainFile);

// Copies all of an open file to `path` through an AtomicFile, and creates the folders that it
// needs.
Status CopyToFile(int source, const std::string& path);

// Removes the folder's files that have the names of a table's parts, NAME-NUMBER.safetensors,
// except those in `kept`.
void RemoveTableFiles(const std::string& folder, const std::set<std::string>& kept = {});

// Creates a folder and takes an advisory lock on it, which lasts while the returned descriptor is
// open. Failures are bad input. Their messages name `key`, the job key or flag that gave the path,
// and `user`, the kind of process that may hold the lock, such as "job".
StatusOr<Descriptor> LockFolder(const std::string& path, const char* key, const char* user);

// Reads a whole file. Fails as bad input if it is missing, unreadable or longer than `max_bytes`.
StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes);

}  // namespace weir
