#include "server/service/mirror.h"

#include <absl/time/clock.h>

#include <filesystem>

#include "common/base/text.h"
#include "common/checkpoint/checkpoint_store.h"
#include "common/telemetry/report/output_folder.h"

namespace weir {
namespace {

constexpr double kLeastPauseSeconds = 0.5;
constexpr double kMostPauseSeconds = 30;
constexpr int kLastAttempts = 3;
constexpr double kLeastLastBytesPerSecond = 4e6;

// The most that a copy may have to carry: two checkpoints with their rows, and two models.
int64_t MostBytesToCopy(const std::string& output) {
  const std::shared_ptr<Disk> disk = OpenFolder(OutputFolder::CheckpointsPath(output));
  const std::vector<std::string> names =
      CheckpointNames(*disk).value_or(std::vector<std::string>());
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(
      names.empty() ? OutputFolder::ModelPath(output) : disk->PathOf(names[0]), error);
  uint64_t rows = 0;
  if (const auto newest = FindNewest(disk, /*verify=*/false); newest.ok() && newest->reader) {
    for (const RowFile& file : newest->reader->info().tables.files) rows += file.bytes;
  }
  return error ? 0 : static_cast<int64_t>(4 * bytes + 2 * rows);
}

}  // namespace

StatusOr<std::unique_ptr<Mirror>> Mirror::Open(const Job& job) {
  std::unique_ptr<Mirror> mirror(new Mirror(job));
  if (job.checkpoint.mirror.empty()) return mirror;
  WEIR_ASSIGN(std::unique_ptr<MirrorStore> store, MirrorStore::Open(job.checkpoint));
  mirror->sync_ = std::make_shared<MirrorSync>(job, std::move(store));
  mirror->thread_.emplace();
  return mirror;
}

StatusOr<bool> Mirror::Restore() { return sync_ ? sync_->Restore() : false; }

void Mirror::Begin(uint64_t run_id, bool replaces) {
  begun_ = sync_ != nullptr;
  if (begun_) sync_->Begin(run_id, replaces);
}

// A task owns what it uses, because the thread may outlive this object.
std::future<Status> Mirror::StartUpload() {
  const auto result = std::make_shared<std::promise<Status>>();
  thread_.value().executor()([result, sync = sync_] { result->set_value(sync->Upload()); });
  return result->get_future();
}

std::optional<Status> Mirror::Tick(double now) {
  if (begun_ && !attempt_.valid() && now >= next_attempt_) attempt_ = StartUpload();
  if (!attempt_.valid() || attempt_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return std::nullopt;
  Status copied = attempt_.get();
  pause_seconds_ =
      std::clamp(copied.ok() ? 0 : 2 * pause_seconds_, kLeastPauseSeconds, kMostPauseSeconds);
  next_attempt_ = now + pause_seconds_;
  return copied;
}

Status Mirror::Finish() {
  if (!begun_) return OkStatus();
  const double seconds =
      job_.cluster.step_timeout_seconds +
      static_cast<double>(MostBytesToCopy(job_.output)) / kLeastLastBytesPerSecond;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  for (int attempt = 1;; ++attempt) {
    std::future<Status> result = StartUpload();
    if (result.wait_until(deadline) != std::future_status::ready)
      return Failed("{} did not answer within {}", job_.checkpoint.mirror, HumanSeconds(seconds));
    if (Status copied = result.get(); copied.ok() || attempt == kLastAttempts) return copied;
    absl::SleepFor(absl::Seconds(attempt));
  }
}

}  // namespace weir
