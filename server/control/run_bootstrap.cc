#include "server/control/run_bootstrap.h"

#include "common/base/text.h"
#include "common/protocol/ending.h"

namespace weir {

RunBootstrap::RunBootstrap(const Job& job, OutputState output_state, IdGenerator& ids,
                           Outbox& outbox)
    : job_(job), output_state_(std::move(output_state)), ids_(ids), outbox_(outbox) {
  run_info_.planned_workers = job.cluster.workers;
  run_info_.features = job.features.required;
  run_info_.common_features = job.features.supported;
  if (!output_state_.checkpoint || output_state_.restart) return;
  run_info_.manifest = output_state_.checkpoint->manifest;
  confirmed_ = true;
  NoteSaved(*output_state_.checkpoint, output_state_.checkpoint_name);
}

void RunBootstrap::NoteSaved(const CheckpointInfo& info, const std::string& name) {
  newest_ = {name, info.suspect, info.healthy};
  saved_generation_ = info.generation;
  saved_ = info.numbers;
}

std::vector<uint64_t> RunBootstrap::saved() const {
  return saved_generation_ == run_info_.generation ? saved_ : std::vector<uint64_t>();
}

bool RunBootstrap::heard_of_run() const {
  if (output_state_.rewound && run_info_.generation == 0) return false;
  return recovery_state_.generation > run_info_.generation &&
         recovery_state_.generation >= saved_generation_;
}

StatusOr<bool> RunBootstrap::CheckCaller(const Hello& hello) {
  const uint64_t run_id = run_info_.run_id != 0    ? run_info_.run_id
                          : saved_generation_ != 0 ? output_state_.checkpoint.value().run_id
                                                   : 0;
  if (hello.run_id != 0 && run_id != 0 && hello.run_id != run_id) return OfAnotherRun();
  if (hello.from_shard) return false;
  if (!hello.manifest) return Invalid("it sent no manifest");
  WEIR_TRY(Validate(*hello.manifest));
  if (hello.manifest->scripted() != job_.scripted) return Invalid("its model is of another kind");
  const bool overrides =
      hello.run_id != 0 && !std::exchange(confirmed_, true) && run_info_.generation == 0;
  if (overrides || !run_info_.manifest)
    return std::exchange(run_info_.manifest, hello.manifest) != hello.manifest && overrides;
  const bool saved = output_state_.checkpoint && !output_state_.restart;
  const auto difference = FirstDifference(*hello.manifest, *run_info_.manifest,
                                          saved ? "the checkpoint" : "the first worker");
  if (difference) return Invalid("{}", *difference);
  return false;
}

bool RunBootstrap::MustYieldTo(const Hello& hello) const {
  return hello.run_id != 0 && run_info_.generation == 0 && !output_state_.restart &&
         hello.recovery_state.generation >= std::max(recovery_state_.generation, saved_generation_);
}

void RunBootstrap::ForgetManifest() {
  if (run_info_.run_id == 0 && (!output_state_.checkpoint || output_state_.restart))
    run_info_.manifest.reset();
}

void RunBootstrap::Learn(const Hello& hello) {
  if (hello.run_id == 0) return;
  if (run_info_.run_id == 0) {
    continues_ = !output_state_.checkpoint || output_state_.checkpoint->run_id == hello.run_id;

    run_info_.run_id = hello.run_id;
    if (output_state_.checkpoint && continues_)
      NoteSaved(*output_state_.checkpoint, output_state_.checkpoint_name);
  }
  const RecoveryState& recovery_state = hello.recovery_state;
  trained_ = trained_ || hello.version.number > 0 || recovery_state.position > 0;
  if (recovery_state.membership.version > recovery_state_.membership.version)
    recovery_state_.membership = recovery_state.membership;
  if (const uint64_t generation = std::max(recovery_state.generation, hello.version.generation);
      generation > recovery_state_.generation)
    recovery_state_ = {.generation = generation, .membership = recovery_state_.membership};
  if (recovery_state.generation != recovery_state_.generation) return;
  recovery_state_.position = std::max(recovery_state_.position, recovery_state.position);
  if (recovery_state.progress.steps >= recovery_state_.progress.steps)
    recovery_state_.progress = recovery_state.progress;
  if (recovery_state.totals.train_seconds > recovery_state_.totals.train_seconds)
    recovery_state_.totals = recovery_state.totals;
}

void RunBootstrap::Adopt() {
  run_info_.generation = recovery_state_.generation;
  run_info_.origin = RunInfo::Origin::kReplicas;
  run_info_.checkpoint = 0;
}

StatusOr<std::optional<CheckpointReader>> RunBootstrap::OpenCheckpoint() {
  if (output_state_.checkpoints == nullptr || (output_state_.restart && run_info_.generation == 0))
    return std::nullopt;
  WEIR_ASSIGN(NewestCheckpoint newest,
              FindNewest(output_state_.checkpoints->disk(), /*verify=*/true));
  if (!newest.reader && !newest.damaged.empty()) {
    return Invalid("no checkpoint can be read: {}; pass --restart to begin afresh",
                   Join(newest.damage_reasons, "; "));
  }
  for (size_t i = 0; newest.reader && i < newest.damaged.size(); ++i) {
    outbox_.Warn(
        fmt::format("{}; falling back to {}", newest.damage_reasons[i], newest.reader->name()));
    output_state_.checkpoints->MarkDamaged(newest.damaged[i]);
  }
  if (newest.reader && newest.reader->info().manifest != run_info_.manifest)
    return Invalid("{} is of another model or other data", newest.reader->path());
  return std::move(newest.reader);
}

StatusOr<bool> RunBootstrap::StartGeneration(uint64_t highest_term, double now) {
  WEIR_ASSIGN(reader_, OpenCheckpoint());
  if (!reader_ && run_info_.generation == 0) WEIR_TRY(output_state_.mirror_failure);
  if (!reader_ && trained_) return false;
  row_reader_.reset();
  if (reader_) {
    WEIR_ASSIGN(row_reader_, reader_->OpenRows());
  }
  const CheckpointInfo blank;
  const CheckpointInfo& info = reader_ ? reader_->info() : blank;
  if (output_state_.restart && output_state_.interrupted && run_info_.generation == 0) {
    outbox_.Warn(fmt::format("--restart: the unfinished job in {} and its checkpoints are deleted",
                             job_.output));
  } else if (!reader_ && (run_info_.run_id != 0 || output_state_.interrupted)) {
    outbox_.Warn(
        "no daemon has trained weights and there is no checkpoint, so the job starts again from "
        "its first step");
  }
  confirmed_ = true;
  if (run_info_.run_id == 0) run_info_.run_id = reader_ ? info.run_id : ids_.NewId();
  continues_ = reader_.has_value();
  run_info_.rewound = output_state_.rewound && run_info_.generation == 0;
  newest_.reset();
  if (reader_) newest_ = {reader_->name(), info.suspect, info.healthy};
  run_info_.generation =
      ids_.Above(std::max({highest_term, recovery_state_.generation, info.generation}), now);
  run_info_.origin = reader_ ? RunInfo::Origin::kCheckpoint : RunInfo::Origin::kSeed;
  run_info_.checkpoint = info.id;
  run_info_.optimizer_steps = info.optimizer == OptimizerKind(job_) ? info.optimizer_steps : 0;
  recovery_state_ = {.generation = run_info_.generation,
                     .position = info.position,
                     .totals = info.totals,
                     .progress = info.progress};
  if (!reader_) return true;
  const bool by_steps = job_.scripted && info.progress.samples == 0;
  outbox_.Warn(
      fmt::format("resuming from {}, after {} {}", reader_->path(),
                  HumanCount(by_steps ? info.progress.steps : static_cast<double>(info.position)),
                  by_steps ? "steps" : "samples"));
  if (info.suspect && !info.healthy.empty()) {
    outbox_.Warn(
        fmt::format("the loss had risen when that checkpoint was taken; --resume-from {} goes back "
                    "to before that",
                    output_state_.checkpoints->disk()->PathOf(info.healthy)));
  }
  if (info.optimizer != OptimizerKind(job_))
    outbox_.Warn(
        fmt::format("the checkpoint is of {}, so the optimizer starts afresh", info.optimizer));
  return true;
}

StatusOr<BlockData> RunBootstrap::Read(const Fetch& fetch) const {
  BlockData data{fetch.block, fetch.array, fetch.tag};
  if (!reader_ || fetch.tag != run_info_.generation) return data;
  const bool of_optimizer =
      fetch.array != ArrayKind::kWeights && fetch.array != ArrayKind::kResidual;
  if (of_optimizer && reader_->info().optimizer != OptimizerKind(job_)) return data;
  StatusOr<std::string> bytes = reader_->Read(fetch.block, fetch.array);
  WEIR_TRY(Within(reader_->path(), bytes.status()));
  data.payload = MakePayload(*std::move(bytes));
  return data;
}

StatusOr<RowData> RunBootstrap::Read(const RowFetch& fetch, int shard) const {
  if (!reader_ || !row_reader_ || fetch.tag != run_info_.generation) return RowData();
  StatusOr<RowData> data = row_reader_->ReadForShard(fetch.index, shard, job_.cluster.shards);
  WEIR_TRY(Within(reader_->path(), data.status()));
  data->tag = fetch.tag;
  data->index = fetch.index;
  return data;
}

}  // namespace weir
