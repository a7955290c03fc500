#include "worker/client/state_dir.h"

namespace weir {

// One more is kept than on shard 0, because the newest may belong to a checkpoint that failed.
StateDir::StateDir(const Job& job, Manifest manifest, std::shared_ptr<Disk> disk, Executor executor)
    : job_(job),
      manifest_(std::move(manifest)),
      checkpoints_(std::move(disk), job.checkpoint.keep + 1, std::move(executor)) {}

bool StateDir::AwaitDisk(size_t most_queued) {
  if (checkpoints_.Await(most_queued, job_.cluster.step_timeout_seconds)) return true;
  warnings_.emplace_back("this worker's state was not saved: its disk does not answer");
  return false;
}

void StateDir::Save(const Barrier& barrier, int64_t slot, Replica& replica) {
  if (!barrier.final && checkpoints_.queued() > 0) return;  // keep at most one copy in memory
  CheckpointInfo info{.id = barrier.id,
                      .slot = slot,
                      .optimizer = OptimizerKind(job_),
                      .optimizer_steps = replica.optimizer_steps(),
                      .arrays = SavedArrays(job_, StoreRole::kWorker),
                      .manifest = manifest_};
  if (job_.compression.turns) info.turn_step = replica.store().turns().step();
  if (const std::optional<NoiseGain>& gain = replica.noise_gain()) info.noise_gain = gain->Save();
  checkpoints_.Begin();
  for (size_t id = 0; id < replica.store().blocks().size(); ++id) {
    if (barrier.final && !AwaitDisk(kMostBlocksForDisk)) return;
    for (const ArrayKind array : info.arrays)
      checkpoints_.Append({id, array, 0, MakePayload(replica.store().Read(id, array))});
  }
  checkpoints_.Commit(info);
  writing_ = barrier.id;
  if (barrier.final) AwaitDisk(0);
}

std::optional<int64_t> StateDir::Load(uint64_t checkpoint, Replica& replica) {
  std::string cause;
  for (const std::string& name :
       CheckpointNames(*checkpoints_.disk()).value_or(std::vector<std::string>())) {
    const StatusOr<CheckpointReader> reader = CheckpointReader::Open(checkpoints_.disk(), name);
    if (reader.ok() && reader->info().id != checkpoint) continue;
    const StatusOr<int64_t> slot = reader.ok() ? Load(*reader, replica) : reader.status();
    if (slot.ok()) return *slot;
    replica.ForgetOwnState();
    cause = fmt::format("{} cannot be used: {}", name, Reason(slot.status()));
  }
  // A script saves no residual when its job finishes, and gives its own warning for its optimizer.
  if (cause.empty() && job_.scripted) return std::nullopt;
  if (cause.empty()) cause = "none is of the job's checkpoint";
  warnings_.push_back(
      fmt::format("this worker resumes with an empty residual{}; of the files in {}, {}",
                  job_.scripted ? "" : " and optimizer", checkpoints_.disk()->PathOf(""), cause));
  return std::nullopt;
}

StatusOr<int64_t> StateDir::Load(const CheckpointReader& reader, Replica& replica) const {
  const CheckpointInfo& info = reader.info();
  if (info.optimizer != OptimizerKind(job_)) return Failed("it is of {}", info.optimizer);
  replica.journal().Invalidate();
  for (size_t id = 0; id < replica.store().blocks().size(); ++id) {
    for (const ArrayKind array : SavedArrays(job_, StoreRole::kWorker)) {
      WEIR_ASSIGN(const std::string bytes, reader.Read(id, array));
      WEIR_TRY(replica.store().Write(id, array, bytes));
    }
  }
  replica.set_optimizer_steps(info.optimizer_steps);
  replica.store().turns().set_step(info.turn_step);
  if (std::optional<NoiseGain>& gain = replica.noise_gain()) gain->Load(info.noise_gain);
  return info.slot;
}

std::vector<std::string> StateDir::TakeWarnings() {
  if (const auto result = writing_ != 0 ? checkpoints_.Result(writing_) : std::nullopt) {
    if (!result->ok())
      warnings_.push_back("this worker's state was not saved: " + Reason(result->status()));
    writing_ = 0;
  }
  return std::exchange(warnings_, {});
}

}  // namespace weir
