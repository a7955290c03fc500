#include "server/service/mirror_sync.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/checkpoint/checkpoint_store.h"
#include "common/telemetry/report/output_folder.h"

namespace weir {
namespace {

constexpr std::string_view kCheckpointsPrefix = "checkpoints/";
constexpr std::string_view kMarkerPrefix = "weir-run-";
constexpr const char* kHealthyName = "checkpoints/healthy.ckpt";
constexpr const char* kBestName = "best.safetensors";
constexpr const char* kModelName = "model.safetensors";

std::string MirroredName(uint64_t number) {
  return std::string(kCheckpointsPrefix) + CheckpointName(number);
}

uint64_t MirroredNumber(const std::string& name) {
  return name.starts_with(kCheckpointsPrefix) ? CheckpointNumber(FileName(name)) : 0;
}

std::string MirroredName(const RowFile& file) {
  return std::string(kCheckpointsPrefix) + file.name;
}

bool IsMirroredRows(const std::string& name) {
  return name.starts_with(kCheckpointsPrefix) && IsRowFile(FileName(name));
}

bool HoldsWeights(const std::string& name) {
  return IsMirroredRows(name) || MirroredNumber(name) > 0 || name == kHealthyName ||
         name == kBestName || name == kModelName;
}

// A process that was killed during a copy into a folder has left such a file.
bool IsLeftOver(const std::string& name) {
  if (!name.ends_with(".tmp")) return false;
  return HoldsWeights(name.substr(0, name.rfind('.', name.rfind('.') - 1)));
}

// The output as the job gives it, because another machine may have another working directory.
std::string OwnerName(const std::string& output) {
  return std::filesystem::path(output + "/").lexically_normal().parent_path();
}

}  // namespace

std::optional<MirrorSync::Stamp> MirrorSync::StampOf(const std::string& path) {
  struct stat about {};
  if (stat(path.c_str(), &about) != 0) return std::nullopt;
  return Stamp(about.st_ino, about.st_size,
               about.st_mtim.tv_sec * 1'000'000'000 + about.st_mtim.tv_nsec);
}

std::vector<uint64_t> MirrorSync::NumbersOf(const Listing& files) {
  std::vector<uint64_t> numbers;
  for (const auto& [name, bytes] : files) {
    if (const uint64_t number = MirroredNumber(name); number > 0) numbers.push_back(number);
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

// A job that was copied and given another output must neither resume nor replace the first one's
// run.
Status MirrorSync::CheckOwner(const Listing& files) {
  constexpr size_t kMostMarkerBytes = 8192;
  const auto marker = files.lower_bound(std::string(kMarkerPrefix));
  if (marker == files.end() || !marker->first.starts_with(kMarkerPrefix))
    return Invalid("checkpoint.mirror: {} holds weights, and is not a mirror; set another", place_);
  const std::string path = output_ + "/marker.tmp";
  WEIR_TRY(store_->Get(marker->first, marker->second, path));
  const StatusOr<std::string> owner = ReadFile(path, kMostMarkerBytes);
  unlink(path.c_str());
  WEIR_TRY(owner.status());
  if (*owner == OwnerName(output_)) return OkStatus();
  return Invalid(
      "checkpoint.mirror: {} holds another run, whose output is '{}'; set another mirror, or set "
      "that output to continue it",
      place_, OneLine(*owner));
}

// The best weights come first. A process that dies meanwhile then still has no checkpoint, and the
// next one begins again.
StatusOr<bool> MirrorSync::Restore() {
  WEIR_ASSIGN(const Listing files, store_->List());
  const std::vector<uint64_t> numbers = NumbersOf(files);
  if (numbers.empty()) return false;
  WEIR_TRY(CheckOwner(files));
  if (files.contains(kBestName)) {
    const std::string path = OutputFolder::BestPath(output_);
    WEIR_TRY(store_->Get(kBestName, files.at(kBestName), path));
    copied_[kBestName] = StampOf(path).value_or(Stamp());
  }
  for (const uint64_t number : numbers) {
    WEIR_ASSIGN(const bool whole, RestoreCheckpoint(MirroredName(number), files));
    if (whole) return files.contains(kModelName);
  }
  return Failed("all of its checkpoints are damaged");
}

Status MirrorSync::RestoreRows(const CheckpointInfo& info, const Listing& files) {
  for (const RowFile& file : info.tables.files) {
    const std::string path = output_ + "/" + MirroredName(file);
    if (const auto found = files.find(MirroredName(file)); found != files.end() && !StampOf(path))
      WEIR_TRY(store_->Get(found->first, found->second, path));
  }
  return OkStatus();
}

StatusOr<bool> MirrorSync::RestoreCheckpoint(const std::string& name, const Listing& files) {
  constexpr const char* kFetched = "fetched.tmp";
  const std::shared_ptr<Disk> disk = OpenFolder(OutputFolder::CheckpointsPath(output_));
  WEIR_TRY(store_->Get(name, files.at(name), disk->PathOf(kFetched)));
  const StatusOr<CheckpointReader> reader = CheckpointReader::Open(disk, kFetched);
  if (reader.ok()) WEIR_TRY(RestoreRows(reader->info(), files));
  if (const Status whole = reader.ok() ? reader->Verify() : reader.status(); !whole.ok()) {
    disk->Remove(kFetched);
    if (absl::IsInvalidArgument(whole)) return Within(name, whole);
    LogWarning("{}/{} is damaged: {}", place_, name, Reason(whole));
    return false;
  }
  const uint64_t healthy = CheckpointNumber(reader->info().healthy);
  const std::string local = CheckpointName(std::max(MirroredNumber(name), healthy + 1));
  WEIR_TRY(disk->Rename(kFetched, local));
  WEIR_TRY(disk->SyncFolder());
  copied_[""] = StampOf(disk->PathOf(local)).value_or(Stamp());
  LogWarning("{} has no checkpoint, so {}/{} was fetched", output_, place_, name);
  if (reader->info().suspect && healthy > 0 && files.contains(kHealthyName)) {
    const std::string path = disk->PathOf(CheckpointName(healthy));
    WEIR_TRY(store_->Get(kHealthyName, files.at(kHealthyName), path));
    copied_[kHealthyName] = StampOf(path).value_or(Stamp());
    if (const auto earlier = CheckpointReader::Open(disk, FileName(path)); earlier.ok())
      WEIR_TRY(RestoreRows(earlier->info(), files));
  }
  return true;
}

void MirrorSync::Begin(uint64_t run_id, bool replaces) {
  marker_ = fmt::format("{}{:016x}", kMarkerPrefix, run_id);
  replaces_ = replaces;
}

// The healthy checkpoint goes before the suspect one whose rotation could remove its earlier copy.
StatusOr<std::vector<MirrorSync::Pending>> MirrorSync::FindPending() const {
  const std::shared_ptr<Disk> disk = OpenFolder(OutputFolder::CheckpointsPath(output_));
  WEIR_ASSIGN(const std::vector<std::string> names, CheckpointNames(*disk));
  std::vector<Pending> pending;
  const auto add = [&](const std::string& path, const std::string& name) {
    const std::optional<Stamp> stamp = StampOf(path);
    const bool due = stamp && (!copied_.contains(name) || copied_.at(name) != *stamp);
    if (due) pending.insert(pending.begin(), {path, name});
    return due;
  };
  add(OutputFolder::ModelPath(output_), kModelName);
  if (!names.empty() && add(disk->PathOf(names[0]), "")) {
    const StatusOr<CheckpointReader> newest = CheckpointReader::Open(disk, names[0]);
    if (newest.ok() && newest->info().suspect && CheckpointNumber(newest->info().healthy) > 0)
      add(disk->PathOf(newest->info().healthy), kHealthyName);
  }
  add(OutputFolder::BestPath(output_), kBestName);
  for (Pending& each : pending) {
    if (!each.name.empty() && each.name != kHealthyName) continue;
    if (const auto reader = CheckpointReader::Open(disk, FileName(each.path)); reader.ok())
      each.rows = reader->info().tables.files;
  }
  return pending;
}

Status MirrorSync::TakeOver(Listing& files) {
  if (files.contains(marker_)) return OkStatus();
  const auto holds_weights = [](const auto& file) { return HoldsWeights(file.first); };
  if (std::ranges::any_of(files, holds_weights)) {
    WEIR_TRY(CheckOwner(files));
    if (!replaces_) return Failed("{} holds another run; set another mirror, or empty it", place_);
    LogWarning("--restart deletes the earlier run in {}", place_);
  }
  for (const auto& [name, bytes] : Listing(files)) {
    if (!HoldsWeights(name) && !name.starts_with(kMarkerPrefix)) continue;
    WEIR_TRY(store_->Remove(name));
    files.erase(name);
  }
  const Descriptor marker(memfd_create("marker", MFD_CLOEXEC));
  const std::string owner = OwnerName(output_);
  if (pwrite(marker.get(), owner.data(), owner.size(), 0) != std::ssize(owner))
    return Failed("cannot make {}: {}", marker_, SystemError());
  WEIR_TRY(store_->Put(marker.get(), std::ssize(owner), marker_));
  replaces_ = false;
  return OkStatus();
}

// The file is read through a descriptor, so rotation may remove it meanwhile.
Status MirrorSync::Put(const Pending& pending, const std::string& name, Listing& files) {
  const Descriptor file(open(pending.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid() && errno == ENOENT) return OkStatus();  // a newer file has taken its place
  for (const RowFile& rows : pending.rows) {
    const std::string mirrored = MirroredName(rows);
    if (!files.contains(mirrored)) WEIR_TRY(PutRows(output_ + "/" + mirrored, rows, files));
  }
  const std::optional<Stamp> stamp = StampOf(fmt::format("/proc/self/fd/{}", file.get()));
  if (!stamp) return Failed("cannot read {}", pending.path);
  WEIR_TRY(store_->Put(file.get(), std::get<1>(*stamp), name));
  files[name] = std::get<1>(*stamp);
  copied_[pending.name] = *stamp;
  rows_of_[name] = pending.rows;
  return OkStatus();
}

Status MirrorSync::PutRows(const std::string& path, const RowFile& rows, Listing& files) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return Failed("cannot read {}: {}", path, SystemError());
  const auto bytes = static_cast<int64_t>(rows.bytes);
  WEIR_TRY(store_->Put(file.get(), bytes, MirroredName(rows)));
  files[MirroredName(rows)] = bytes;
  return OkStatus();
}

// A checkpoint that an earlier process has copied is fetched once, to see which files it needs.
Status MirrorSync::RemoveUnneededRows(const Listing& files) {
  constexpr const char* kInspected = "inspected.tmp";
  if (std::ranges::none_of(files, IsMirroredRows, &Listing::value_type::first)) return OkStatus();
  std::erase_if(rows_of_, [&](const auto& entry) { return !files.contains(entry.first); });
  const std::shared_ptr<Disk> disk = OpenFolder(output_);
  std::set<std::string> needed;
  for (const auto& [name, bytes] : files) {
    if (MirroredNumber(name) == 0 && name != kHealthyName) continue;
    if (!rows_of_.contains(name)) {
      WEIR_TRY(store_->Get(name, bytes, disk->PathOf(kInspected)));
      const StatusOr<CheckpointReader> reader = CheckpointReader::Open(disk, kInspected);
      disk->Remove(kInspected);
      rows_of_[name] = reader.ok() ? reader->info().tables.files : std::vector<RowFile>();
    }
    for (const RowFile& file : rows_of_[name]) needed.insert(MirroredName(file));
  }
  for (const auto& [name, bytes] : files) {
    if (IsMirroredRows(name) && !needed.contains(name)) WEIR_TRY(store_->Remove(name));
  }
  return OkStatus();
}

// The mirror numbers its checkpoints itself, because a new disk's numbers may begin again at 1.
Status MirrorSync::Upload() {
  WEIR_ASSIGN(std::vector<Pending> pending, FindPending());
  if (pending.empty() && !replaces_) return OkStatus();
  WEIR_ASSIGN(Listing files, store_->List());
  WEIR_TRY(TakeOver(files));
  WEIR_ASSIGN(pending, FindPending());  // the listing may have taken long
  for (const Pending& each : pending) {
    const std::vector<uint64_t> numbers = NumbersOf(files);
    const uint64_t next =
        std::max(numbers.empty() ? 1 : numbers[0] + 1, CheckpointNumber(FileName(each.path)));
    WEIR_TRY(Put(each, each.name.empty() ? MirroredName(next) : each.name, files));
  }
  const std::vector<uint64_t> numbers = NumbersOf(files);
  for (size_t i = keep_; i < numbers.size(); ++i) {
    WEIR_TRY(store_->Remove(MirroredName(numbers[i])));
    files.erase(MirroredName(numbers[i]));
  }
  WEIR_TRY(RemoveUnneededRows(files));
  for (const auto& [name, bytes] : files) {
    if (IsLeftOver(name)) WEIR_TRY(store_->Remove(name));
  }
  return OkStatus();
}

}  // namespace weir
