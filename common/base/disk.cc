#include "common/base/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/base/files.h"

namespace weir {
namespace {

Status Cannot(const char* verb, const std::string& path) {
  return Failed("cannot {} {}: {}", verb, path, SystemError());
}

class Folder final : public Disk {
 public:
  Folder(std::string path, std::function<void()> on_read)
      : path_(std::move(path)), on_read_(std::move(on_read)) {}

  std::string PathOf(const std::string& name) const override { return path_ + "/" + name; }

  StatusOr<std::vector<std::string>> List() override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator at(path_, error), end; !error && at != end;
         at.increment(error))
      names.push_back(at->path().filename());
    if (!error || error == std::errc::no_such_file_or_directory ||
        error == std::errc::not_a_directory)
      return names;
    return Failed("cannot read {}: {}", path_, error.message());
  }

  StatusOr<std::string> Read(const std::string& name, uint64_t offset, size_t bytes) override {
    if (on_read_) on_read_();
    const Descriptor file(open(PathOf(name).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat about {};
    // A failure to open, such as a missing permission, says nothing about the file's content. It is
    // returned as bad input, so that the caller does not treat the file as damaged.
    if (!file.valid() && errno != ENOENT && errno != EIO) return Invalid("{}", SystemError());
    if (!file.valid() || fstat(file.get(), &about) != 0) return Failed("{}", SystemError());
    const auto size = static_cast<uint64_t>(about.st_size);
    std::string text(std::min<uint64_t>(bytes, size - std::min(size, offset)), '\0');
    for (size_t at = 0; at < text.size();) {
      const ssize_t got =
          pread(file.get(), &text[at], text.size() - at, static_cast<off_t>(offset + at));
      if (got < 0) return Failed("{}", SystemError());
      if (got == 0) text.resize(at);
      at += got;
    }
    return text;
  }

  Status Append(const std::string& name, std::string_view bytes) override {
    std::error_code unused;
    if (std::filesystem::create_directories(path_, unused)) SyncName(path_ + "/..");
    const Descriptor file(
        open(PathOf(name).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    return file.valid() && WriteAll(file.get(), bytes) ? OkStatus() : Cannot("write", PathOf(name));
  }

  Status Sync(const std::string& name) override {
    return SyncName(PathOf(name)) ? OkStatus() : Cannot("write", PathOf(name));
  }

  Status Rename(const std::string& from, const std::string& to) override {
    return rename(PathOf(from).c_str(), PathOf(to).c_str()) == 0 ? OkStatus()
                                                                 : Cannot("write", PathOf(to));
  }

  // Some file systems cannot sync a folder.
  Status SyncFolder() override {
    return SyncName(path_) || errno == EINVAL ? OkStatus() : Cannot("sync", path_);
  }

  void Remove(const std::string& name) override { unlink(PathOf(name).c_str()); }

 private:
  static bool SyncName(const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    return file.valid() && fsync(file.get()) == 0;
  }

  std::string path_;
  std::function<void()> on_read_;
};

}  // namespace

std::shared_ptr<Disk> OpenFolder(std::string path, std::function<void()> on_read) {
  return std::make_shared<Folder>(std::move(path), std::move(on_read));
}

}  // namespace weir
