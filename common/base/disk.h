#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace weir {

// One folder of files. After a power loss, a file has only the bytes that were synced for certain,
// and the folder only the names. Any thread may call it.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual std::string PathOf(const std::string& name) const = 0;
  // A folder that is missing has no files.
  virtual StatusOr<std::vector<std::string>> List() = 0;
  // Fewer bytes come at the end of the file. A file that may not be opened is bad input.
  virtual StatusOr<std::string> Read(const std::string& name, uint64_t offset, size_t bytes) = 0;

  // Creates the folder and the file as needed.
  virtual Status Append(const std::string& name, std::string_view bytes) = 0;
  virtual Status Sync(const std::string& name) = 0;
  virtual Status Rename(const std::string& from, const std::string& to) = 0;
  virtual Status SyncFolder() = 0;
  virtual void Remove(const std::string& name) = 0;
};

// `on_read` shows that a long read goes on.
std::shared_ptr<Disk> OpenFolder(std::string path, std::function<void()> on_read = nullptr);

}  // namespace weir
