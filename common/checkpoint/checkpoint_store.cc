#include "common/checkpoint/checkpoint_store.h"

#include <algorithm>
#include <charconv>

namespace weir {
namespace {

constexpr const char* kPartial = "partial.tmp";
constexpr const char* kPartialRows = "partial-rows.tmp";

}  // namespace

std::string CheckpointName(uint64_t number) { return fmt::format("{:08}.ckpt", number); }

uint64_t CheckpointNumber(const std::string& name) {
  uint64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return name == CheckpointName(number) ? number : 0;
}

StatusOr<std::vector<std::string>> CheckpointNames(Disk& disk) {
  WEIR_ASSIGN(std::vector<std::string> names, disk.List());
  std::erase_if(names, [](const std::string& name) { return CheckpointNumber(name) == 0; });
  std::ranges::sort(names, std::greater(), CheckpointNumber);
  return names;
}

StatusOr<NewestCheckpoint> FindNewest(const std::shared_ptr<Disk>& disk, bool verify) {
  WEIR_ASSIGN(const std::vector<std::string> names, CheckpointNames(*disk));
  NewestCheckpoint newest;
  for (const std::string& name : names) {
    StatusOr<CheckpointReader> reader = CheckpointReader::Open(disk, name);
    const Status whole = reader.ok() && verify ? reader->Verify() : reader.status();
    if (absl::IsInvalidArgument(whole)) return Within(disk->PathOf(name), whole);
    if (whole.ok()) {
      newest.reader = *std::move(reader);
      break;
    }
    newest.damaged.push_back(name);
    newest.damage_reasons.push_back(
        fmt::format("{} is damaged: {}", disk->PathOf(name), Reason(whole)));
  }
  return newest;
}

CheckpointStore::CheckpointStore(std::shared_ptr<Disk> disk, int keep, Executor executor)
    : state_(std::make_shared<State>()), executor_(std::move(executor)) {
  state_->disk = std::move(disk);
  state_->keep = keep;
}

void CheckpointStore::Run(std::function<void(State&)> task) {
  {
    const std::lock_guard lock(state_->mutex);
    ++state_->queued;
  }
  executor_([state = state_, task = std::move(task)] {
    task(*state);
    const std::lock_guard lock(state->mutex);
    --state->queued;
    state->task_finished.notify_all();
  });
}

// A file that cannot be finished is removed at once, so that it does not keep the disk full.
void CheckpointStore::Write(State& state, const char* file, std::string_view bytes) {
  if (!state.failure.ok()) return;
  state.failure = state.disk->Append(file, bytes);
  if (!state.failure.ok()) RemovePartial(state);
}

void CheckpointStore::RemovePartial(State& state) {
  state.disk->Remove(kPartial);
  if (state.with_tables) state.disk->Remove(kPartialRows);
}

void CheckpointStore::Begin(bool with_tables) {
  Run([with_tables](State& state) {
    state.with_tables = with_tables;
    RemovePartial(state);
    state.failure = OkStatus();
    Write(state, kPartial, CheckpointOpening(with_tables));
  });
}

void CheckpointStore::Append(BlockData data) {
  Run([data = std::move(data)](State& state) {
    Write(state, kPartial, RecordHead(data));
    Write(state, kPartial, Bytes(data.payload));
  });
}

void CheckpointStore::AppendRows(std::string bytes) {
  Run([bytes = MakePayload(std::move(bytes))](State& state) {
    Write(state, kPartialRows, *bytes);
  });
}

// The row file has its name for good before the checkpoint that needs it appears.
Status CheckpointStore::PublishRows(Disk& disk, const std::vector<RowFile>& files) {
  WEIR_ASSIGN(const std::vector<std::string> present, disk.List());
  for (const RowFile& earlier : std::span(files).first(files.size() - 1)) {
    if (std::ranges::count(present, earlier.name) == 0)
      return Failed("{} has been removed", disk.PathOf(earlier.name));
  }
  WEIR_TRY(disk.Sync(kPartialRows));
  WEIR_TRY(disk.Rename(kPartialRows, files.back().name));
  return disk.SyncFolder();
}

// Nothing is removed while some checkpoint cannot be read, because it may be readable later.
void CheckpointStore::RemoveUnneededRows(const std::shared_ptr<Disk>& disk) {
  StatusOr<std::vector<std::string>> names = disk->List();
  if (!names.ok() || !disk->SyncFolder().ok()) return;
  std::set<std::string> needed;
  for (const std::string& name : *names) {
    if (CheckpointNumber(name) == 0) continue;
    const StatusOr<CheckpointReader> reader = CheckpointReader::Open(disk, name);
    if (!reader.ok()) return;
    for (const RowFile& file : reader->info().tables.files) needed.insert(file.name);
  }
  for (const std::string& name : *names) {
    if (IsRowFile(name) && !needed.contains(name)) disk->Remove(name);
  }
}

void CheckpointStore::Commit(CheckpointInfo info, std::vector<std::string> spared) {
  Run([info = std::move(info), spared = std::move(spared)](State& state) {
    Write(state, kPartial, CheckpointClosing(info));
    if (state.with_tables && state.failure.ok())
      state.failure = PublishRows(*state.disk, info.tables.files);
    StatusOr<std::string> result = Publish(state, spared);
    if (!result.ok()) RemovePartial(state);
    if (state.with_tables) RemoveUnneededRows(state.disk);
    const std::lock_guard lock(state.mutex);
    state.id = info.id;
    state.result = std::move(result);
  });
}

StatusOr<std::string> CheckpointStore::Publish(State& state,
                                               const std::vector<std::string>& spared) {
  WEIR_TRY(state.failure);
  Disk& disk = *state.disk;
  WEIR_ASSIGN(const std::vector<std::string> older, CheckpointNames(disk));
  const std::string name = CheckpointName(older.empty() ? 1 : CheckpointNumber(older[0]) + 1);
  WEIR_TRY(disk.Sync(kPartial));
  WEIR_TRY(disk.Rename(kPartial, name));
  WEIR_TRY(disk.SyncFolder());
  for (size_t i = state.keep - 1; i < older.size(); ++i) {
    if (std::ranges::count(spared, older[i]) == 0) disk.Remove(older[i]);
  }
  return disk.PathOf(name);
}

size_t CheckpointStore::queued() const {
  const std::lock_guard lock(state_->mutex);
  return state_->queued;
}

bool CheckpointStore::Await(size_t most_queued, double seconds) const {
  std::unique_lock lock(state_->mutex);
  return state_->task_finished.wait_for(lock, std::chrono::duration<double>(seconds),
                                        [&] { return state_->queued <= most_queued; });
}

std::optional<StatusOr<std::string>> CheckpointStore::Result(uint64_t id) const {
  const std::lock_guard lock(state_->mutex);
  if (state_->id != id) return std::nullopt;
  return state_->result;
}

void CheckpointStore::MarkDamaged(const std::string& name) {
  Run([name](State& state) { state.disk->Rename(name, name + ".damaged").IgnoreError(); });
}

}  // namespace weir
