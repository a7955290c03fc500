#pragma once

#include <map>
#include <random>

#include "common/base/disk.h"

namespace weir {

// A folder in memory that can fill up, fail and lose power. It is not thread-safe.
class MemoryDisk final : public Disk {
 public:
  std::string PathOf(const std::string& name) const override { return "disk/" + name; }
  StatusOr<std::vector<std::string>> List() override;
  StatusOr<std::string> Read(const std::string& name, uint64_t offset, size_t bytes) override;
  Status Append(const std::string& name, std::string_view bytes) override;
  Status Sync(const std::string& name) override;
  Status Rename(const std::string& from, const std::string& to) override;
  Status SyncFolder() override;
  void Remove(const std::string& name) override;

  // Each file keeps a random part of its unsynced bytes. Each unsynced creation, rename or removal
  // is kept or undone at random.
  void LosePower(std::mt19937_64& random);

  std::string& bytes(const std::string& name) { return files_.at(name)->bytes; }

  bool full = false;
  // Counts down with each change. At 0 the machine has stopped, and every change fails.
  int64_t changes_left = -1;

 private:
  struct File {
    std::string bytes;
    size_t synced = 0;
  };
  using Folder = std::map<std::string, std::shared_ptr<File>>;

  bool Stopped() { return changes_left == 0 || changes_left-- == 0; }

  Folder files_;
  Folder synced_;
};

// An executor that runs each task at once.
inline void RunNow(const std::function<void()>& task) { task(); }

}  // namespace weir
