#include "common/base/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "common/base/text.h"

namespace weir {
namespace {

Status CannotWrite(const std::string& path) {
  return Failed("cannot write {}: {}", path, SystemError());
}

}  // namespace

std::string SystemError() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

bool WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

StatusOr<AtomicFile> AtomicFile::Create(const std::string& path, int mode) {
  // The rename would replace a device or a pipe instead of writing to it.
  std::error_code unused;
  if (const auto found = std::filesystem::status(path, unused);
      std::filesystem::exists(found) && !std::filesystem::is_regular_file(found)) {
    return Invalid("cannot write {}: it is not a regular file", path);
  }
  std::string temporary = fmt::format("{}.{}.tmp", path, getpid());
  // An old temporary file is removed first, because it would keep its own permissions.
  unlink(temporary.c_str());
  Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file.valid()) return Invalid("cannot write {}: {}", path, SystemError());
  return AtomicFile(path, std::move(temporary), std::move(file));
}

AtomicFile::~AtomicFile() {
  if (file_.valid()) unlink(temporary_.c_str());
}

Status AtomicFile::Append(std::string_view bytes) {
  return WriteAll(file_.get(), bytes) ? OkStatus() : CannotWrite(path_);
}

Status AtomicFile::Commit() {
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    return CannotWrite(path_);
  }
  file_ = Descriptor();
  // The new name survives a power loss once its folder is synced. A failure is ignored, because
  // some file systems cannot sync folders and the file is complete either way.
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  const Descriptor parent(open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (parent.valid()) fsync(parent.get());
  return OkStatus();
}

Status WriteFile(const std::string& path, std::string_view bytes, int mode) {
  WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(path, mode));
  WEIR_TRY(file.Append(bytes));
  return file.Commit();
}

Status CopyToFile(int source, const std::string& path) {
  std::error_code unused;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), unused);
  WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(path));
  for (off_t offset = 0;;) {
    const ssize_t copied = sendfile(file.descriptor(), source, &offset, size_t{64} << 20);
    if (copied == 0) return file.Commit();
    if (copied < 0 && errno != EINTR) return CannotWrite(path);
  }
}

void RemoveTableFiles(const std::string& folder, const std::set<std::string>& kept) {
  std::error_code unused;
  for (const auto& file : std::filesystem::directory_iterator(folder, unused)) {
    const std::string name = file.path().filename();
    if (fnmatch("*-[0-9][0-9][0-9][0-9][0-9].safetensors", name.c_str(), 0) == 0 &&
        !kept.contains(name))
      unlink(file.path().c_str());
  }
}

StatusOr<Descriptor> LockFolder(const std::string& path, const char* key, const char* user) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return Invalid("{}: cannot create {}: {}", key, path, error.message());
  Descriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || access(path.c_str(), W_OK) != 0)
    return Invalid("{}: cannot write in {}: {}", key, path, SystemError());
  // Any failure but EWOULDBLOCK means that the file system has no locks. Training then continues
  // without the lock.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return Invalid("{}: another {} is running in {}", key, user, path);
  return lock;
}

StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return Invalid("{}: {}", path, SystemError());
  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (bytes.size() <= max_bytes) {
    const ssize_t got = read(file.get(), piece.data(), piece.size());
    if (got == 0) return bytes;
    if (got < 0 && errno != EINTR) return Invalid("{}: {}", path, SystemError());
    if (got > 0) bytes.append(piece.data(), got);
  }
  return Invalid("{}: larger than the {} that such a file may have", path,
                 HumanBytes(static_cast<double>(max_bytes)));
}

}  // namespace weir
