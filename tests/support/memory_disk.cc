#include "tests/support/memory_disk.h"

#include <set>

namespace weir {

StatusOr<std::vector<std::string>> MemoryDisk::List() {
  std::vector<std::string> names;
  for (const auto& [name, file] : files_) names.push_back(name);
  return names;
}

StatusOr<std::string> MemoryDisk::Read(const std::string& name, uint64_t offset, size_t bytes) {
  if (!files_.contains(name)) return Failed("No such file or directory");
  const std::string& all = files_[name]->bytes;
  return all.substr(std::min(offset, all.size()), bytes);
}

Status MemoryDisk::Append(const std::string& name, std::string_view bytes) {
  if (Stopped()) return Failed("stopped");
  if (full) return Failed("cannot write {}: No space left on device", PathOf(name));
  files_.try_emplace(name, std::make_shared<File>()).first->second->bytes += bytes;
  return OkStatus();
}

Status MemoryDisk::Sync(const std::string& name) {
  if (Stopped()) return Failed("stopped");
  files_.at(name)->synced = bytes(name).size();
  return OkStatus();
}

Status MemoryDisk::Rename(const std::string& from, const std::string& to) {
  if (Stopped()) return Failed("stopped");
  files_[to] = files_.at(from);
  files_.erase(from);
  return OkStatus();
}

Status MemoryDisk::SyncFolder() {
  if (Stopped()) return Failed("stopped");
  synced_ = files_;
  return OkStatus();
}

void MemoryDisk::Remove(const std::string& name) {
  if (!Stopped()) files_.erase(name);
}

void MemoryDisk::LosePower(std::mt19937_64& random) {
  std::set<std::string> names;
  for (const Folder* folder : {&files_, &synced_}) {
    for (const auto& [name, file] : *folder) names.insert(name);
  }
  Folder left;
  for (const std::string& name : names) {
    const Folder& chosen = random() % 2 == 0 ? files_ : synced_;
    if (!chosen.contains(name)) continue;
    const File& file = *chosen.at(name);
    const size_t kept = file.synced + random() % (file.bytes.size() - file.synced + 1);
    left[name] = std::make_shared<File>(File{file.bytes.substr(0, kept), kept});
  }
  synced_ = files_ = left;
  changes_left = -1;
}

}  // namespace weir
