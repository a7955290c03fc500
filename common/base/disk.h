#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace weir {

// One folder of files, behind an interface so that tests can simulate a power loss. A file's bytes
// are certain to survive a power loss only after Sync, and its name only after SyncFolder. Any
// thread may call these methods.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual std::string PathOf(const std::string& name) const = 0;
  // Returns the names of the files. A folder that does not exist has no files.
  virtual StatusOr<std::vector<std::string>> List() = 0;
  // Returns `bytes` bytes from `offset`, or fewer if the file ends first. A file that exists but
  // cannot be opened, for example for lack of permission, fails as bad input.
  virtual StatusOr<std::string> Read(const std::string& name, uint64_t offset, size_t bytes) = 0;

  // Appends to a file, and creates the folder and the file if they do not exist.
  virtual Status Append(const std::string& name, std::string_view bytes) = 0;
  virtual Status Sync(const std::string& name) = 0;
  virtual Status Rename(const std::string& from, const std::string& to) = 0;
  virtual Status SyncFolder() = 0;
  // Removes the file if it can, and reports no failure.
  virtual void Remove(const std::string& name) = 0;
};

// Returns the Disk for a real folder, which need not exist yet. `on_read` is called before each
// read, so that the caller can report progress during a long series of reads.
std::shared_ptr<Disk> OpenFolder(std::string path, std::function<void()> on_read = nullptr);

}  // namespace weir
