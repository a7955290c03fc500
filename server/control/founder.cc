#include "server/control/founder.h"

#include "common/base/text.h"
#include "common/protocol/ending.h"

namespace weir {

Founder::Founder(const Job& job, Past past, Terms& terms, Outbox& outbox)
    : job_(job), past_(std::move(past)), terms_(terms), outbox_(outbox) {
  charter_.planned_workers = job.cluster.workers;
  if (!past_.checkpoint || past_.restart) return;
  charter_.manifest = past_.checkpoint->manifest;
  vouched_ = true;
  NoteSaved(*past_.checkpoint);
}

void Founder::NoteSaved(const CheckpointInfo& info) {
  saved_era_ = info.era;
  saved_ = info.numbers;
}

std::vector<uint64_t> Founder::saved() const {
  return saved_era_ == charter_.era ? saved_ : std::vector<uint64_t>();
}

bool Founder::heard_of_run() const {
  return memory_.era > charter_.era && memory_.era >= saved_era_;
}

StatusOr<bool> Founder::Vet(const Hello& hello) {
  const uint64_t run_id = charter_.run_id != 0 ? charter_.run_id
                          : saved_era_ != 0    ? past_.checkpoint.value().run_id
                                               : 0;
  if (hello.run_id != 0 && run_id != 0 && hello.run_id != run_id) return Invalid(kOfAnotherRun);
  if (hello.from_shard) return false;
  if (!hello.manifest) return Invalid("it sent no manifest");
  WEIR_TRY(Validate(*hello.manifest));
  if (hello.manifest->scripted() != job_.scripted) return Invalid("its model is of another kind");
  const bool outranks = hello.run_id != 0 && !std::exchange(vouched_, true) && charter_.era == 0;
  if (outranks || !charter_.manifest)
    return std::exchange(charter_.manifest, hello.manifest) != hello.manifest && outranks;
  const bool saved = past_.checkpoint && !past_.restart;
  const auto difference = FirstDifference(*hello.manifest, *charter_.manifest,
                                          saved ? "the checkpoint" : "the first worker");
  if (difference) return Invalid("{}", *difference);
  return false;
}

bool Founder::MustYieldTo(const Hello& hello) const {
  return hello.run_id != 0 && charter_.era == 0 && !past_.restart &&
         hello.memory.era >= std::max(memory_.era, saved_era_);
}

void Founder::ForgetManifest() {
  if (charter_.run_id == 0 && (!past_.checkpoint || past_.restart)) charter_.manifest.reset();
}

void Founder::Learn(const Hello& hello) {
  if (hello.run_id == 0) return;
  if (charter_.run_id == 0) {
    continues_ = !past_.checkpoint || past_.checkpoint->run_id == hello.run_id;

    charter_.run_id = hello.run_id;
    if (past_.checkpoint && continues_) NoteSaved(*past_.checkpoint);
  }
  const Memory& memory = hello.memory;
  trained_ = trained_ || hello.version.number > 0 || memory.position > 0;
  if (memory.roster.version > memory_.roster.version) memory_.roster = memory.roster;
  if (const uint64_t era = std::max(memory.era, hello.version.era); era > memory_.era)
    memory_ = {.era = era, .roster = memory_.roster};
  if (memory.era != memory_.era) return;
  memory_.position = std::max(memory_.position, memory.position);
  if (memory.course.steps >= memory_.course.steps) memory_.course = memory.course;
  if (memory.totals.train_seconds > memory_.totals.train_seconds) memory_.totals = memory.totals;
}

void Founder::Adopt() {
  charter_.era = memory_.era;
  charter_.origin = Charter::Origin::kReplicas;
  charter_.checkpoint = 0;
}

StatusOr<std::optional<CheckpointReader>> Founder::OpenCheckpoint() {
  if (past_.shelf == nullptr || (past_.restart && charter_.era == 0)) return std::nullopt;
  WEIR_ASSIGN(NewestCheckpoint newest, FindNewest(past_.shelf->disk(), /*verify=*/true));
  if (!newest.reader && !newest.damaged.empty()) {
    return Invalid("no checkpoint can be read: {}; pass --restart to begin afresh",
                   Join(newest.complaints, "; "));
  }
  for (size_t i = 0; newest.reader && i < newest.damaged.size(); ++i) {
    outbox_.Warn(
        fmt::format("{}; falling back to {}", newest.complaints[i], newest.reader->name()));
    past_.shelf->SetAside(newest.damaged[i]);
  }
  if (newest.reader && newest.reader->info().manifest != charter_.manifest)
    return Invalid("{} is of another model or other data", newest.reader->path());
  return std::move(newest.reader);
}

StatusOr<bool> Founder::Found(uint64_t highest_term, double now) {
  WEIR_ASSIGN(reader_, OpenCheckpoint());
  if (!reader_ && trained_) return false;
  const CheckpointInfo blank;
  const CheckpointInfo& info = reader_ ? reader_->info() : blank;
  if (past_.restart && past_.interrupted && charter_.era == 0) {
    outbox_.Warn(fmt::format("--restart: the unfinished job in {} and its checkpoints are deleted",
                             job_.output));
  } else if (!reader_ && (charter_.run_id != 0 || past_.interrupted)) {
    outbox_.Warn(
        "no daemon has trained weights and there is no checkpoint, so the job starts again from "
        "its first step");
  }
  vouched_ = true;
  if (charter_.run_id == 0) charter_.run_id = reader_ ? info.run_id : terms_.NewId();
  continues_ = reader_.has_value();
  charter_.era = terms_.Above(std::max({highest_term, memory_.era, info.era}), now);
  charter_.origin = reader_ ? Charter::Origin::kCheckpoint : Charter::Origin::kSeed;
  charter_.checkpoint = info.id;
  charter_.optimizer_steps = info.optimizer == OptimizerKind(job_) ? info.optimizer_steps : 0;
  memory_ = {
      .era = charter_.era, .position = info.position, .totals = info.totals, .course = info.course};
  if (!reader_) return true;
  const bool by_steps = job_.scripted && info.course.samples == 0;
  outbox_.Warn(
      fmt::format("resuming from {}, after {} {}", reader_->path(),
                  HumanCount(by_steps ? info.course.steps : static_cast<double>(info.position)),
                  by_steps ? "steps" : "samples"));
  if (info.optimizer != OptimizerKind(job_))
    outbox_.Warn(
        fmt::format("the checkpoint is of {}, so the optimizer starts afresh", info.optimizer));
  return true;
}

StatusOr<BlockData> Founder::Read(const Fetch& fetch) const {
  BlockData data{fetch.block, fetch.array, fetch.tag};
  if (!reader_ || fetch.tag != charter_.era) return data;
  const bool of_optimizer =
      fetch.array != ArrayKind::kWeights && fetch.array != ArrayKind::kResidual;
  if (of_optimizer && reader_->info().optimizer != OptimizerKind(job_)) return data;
  StatusOr<std::string> bytes = reader_->Read(fetch.block, fetch.array);
  WEIR_TRY(Within(reader_->path(), bytes.status()));
  data.payload = MakePayload(*std::move(bytes));
  return data;
}

}  // namespace weir
