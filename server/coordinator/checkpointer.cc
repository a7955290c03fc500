#include "server/coordinator/checkpointer.h"

#include "common/base/files.h"
#include "common/protocol/ending.h"

namespace weir {
namespace {

constexpr double kHoldSeconds = 30;
// A job without a push for this long may not reach a barrier soon.
constexpr double kStillSeconds = 3;

}  // namespace

void Checkpointer::Start(const Barrier& barrier, const SamplePolicy& samples, double now) {
  const RunInfo& run = context_.bootstrap.run_info();
  fetch_.emplace(
      context_.job, barrier,
      CheckpointInfo{
          .run_id = run.run_id,
          .generation = run.generation,
          .position = samples.PositionAt(barrier),
          .progress = samples.progress().value_or(Progress()),
          .script_state = context_.scripts.state(),
          .manifest = run.manifest.value(),
          // The last checkpoint has all rows, so that the model's are read from one file.
          .tables = barrier.final ? SavedTables() : saved_tables_},
      context_.bootstrap.output_state().checkpoints, context_.outbox);
  unsaved_ = false;
  takes_snapshot_ = std::exchange(snapshot_wanted_, false) || takes_snapshot_;
  context_.control.NoteCheckpointBegun(samples.step(), now);
}

void Checkpointer::CancelIfShardLost(double now) {
  if (!fetch_ || fetch_->fetched() || context_.members.shards().serving()) return;
  fetch_.reset();
  unsaved_ = true;
  context_.control.NoteCheckpointAbandoned(now);
}

void Checkpointer::OnShardState(int shard, PeerId peer, const ShardState& state) {
  if (fetch_ && state.barrier == fetch_->barrier().id) fetch_->OnSnapshot(shard, peer, state);
}

std::optional<Checkpointer::Result> Checkpointer::Advance(const SamplePolicy& samples,
                                                          bool ending) {
  if (!fetch_) return std::nullopt;
  CheckpointInfo& info = fetch_->info();
  info.position = std::min(info.position, samples.PositionLimit());
  if (fetch_->Advance()) {
    std::vector<std::string> spared = context_.control.CompleteInfo(info, ending);
    for (const auto& [name, unread] : held_) spared.push_back(name);
    fetch_->Commit(std::move(spared));
  }
  const std::optional<StatusOr<std::string>> path = fetch_->Result();
  if (!path) return std::nullopt;
  saved_tables_ = path->ok() ? info.tables : SavedTables();
  if (path->ok()) context_.bootstrap.NoteSaved(info, FileName(**path));
  if (std::exchange(takes_snapshot_, false)) {
    snapshot_ = path->ok() ? FileName(**path) : *path;
    if (path->ok()) HoldSnapshot(FileName(**path));
  }
  context_.control.RecordCheckpoint(info.position, *path);
  Result result{barrier(), *path};
  fetch_.reset();
  return result;
}

void Checkpointer::HoldSnapshot(const std::string& name) { held_[name].Reset(); }

void Checkpointer::AdvanceLeavingShards(const SamplePolicy* samples, bool job_pausing, double now) {
  const ShardRegistry& shards = context_.members.shards();
  if (!shards.any_leaving()) return;
  if (samples != nullptr && shards.serving()) {
    if (job_pausing) return;
    if (!active() && unsaved_ && !std::exchange(saved_for_leaving_, true))
      Start({context_.ids.NewId()}, *samples, now);
    if (active()) return;
  }
  saved_for_leaving_ = false;
  for (const ShardRegistry::Entry& shard : shards.all()) {
    if (shard.peer && shard.state.leaving)
      context_.outbox.Send(*shard.peer, LeaveMessage(ToldToLeave()));
  }
}

// A disk that hangs keeps later checkpoints from starting, so each timeout counts as a failure.
void Checkpointer::Tick(double now) {
  if (fetch_) fetch_->Tick(now);
  const Job& job = context_.job;
  for (auto held = held_.begin(); held != held_.end();)
    held = held->second.Advance(now) > kHoldSeconds ? held_.erase(held) : std::next(held);
  if (snapshot_wanted() && context_.stall.seconds() > kStillSeconds &&
      !(fetch_ && fetch_->any_snapshot())) {
    snapshot_wanted_ = takes_snapshot_ = false;
    snapshot_ = "";
  }

  const CheckpointStore* store = context_.bootstrap.output_state().checkpoints;
  if (store == nullptr || store->queued() == 0) disk_silence_.Reset();
  if (disk_silence_.Advance(now) <= job.cluster.step_timeout_seconds) return;
  disk_silence_.Reset();
  context_.control.RecordCheckpointFailure(
      "a checkpoint is overdue", fmt::format("the disk of {} has not answered for {}", job.output,
                                             HumanSeconds(job.cluster.step_timeout_seconds)));
}

}  // namespace weir
