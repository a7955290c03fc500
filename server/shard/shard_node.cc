#include "server/shard/shard_node.h"

#include "common/job/plan.h"
#include "common/protocol/ending.h"

namespace weir {

ShardNode::ShardNode(const Job& job, int index, Device& device, Terms& terms, Outbox& outbox)
    : job_(job), index_(index), device_(device), terms_(terms), outbox_(outbox) {}

void ShardNode::OnCoordinator(const Message& message) {
  if (const Status handled = Dispatch(message); !handled.ok()) outcome_ = handled;
}

Status ShardNode::Dispatch(const Message& message) {
  if (const auto* charter = std::get_if<Charter>(&message)) return OnCharter(*charter);
  if (const auto* roster = std::get_if<Roster>(&message)) {
    Follow(*roster);
  } else if (const auto* wait = std::get_if<Wait>(&message)) {
    coordinator_says_ = wait->whom;
    if (wait->advancing) patience_.Reset();
    if (charter_) patience_.Postpone();  // the coordinator has a deadline, and the cause
  } else if (const auto* end = std::get_if<End>(&message)) {
    OnEnd(*end);
  } else if (const auto* lost = std::get_if<Lost>(&message)) {
    if (chartered_) {
      outbox_.Warn(fmt::format("lost {}: {}", job_.cluster.DescribeShard(0), lost->reason));
      coordinator_says_.clear();
    }
    redial_.Lose();
    chartered_ = false;
    recovery_.reset();  // without the roster it could not tell whom to wait for
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    if (!publisher_ || publisher_->held_mark() != fetch->tag) return OkStatus();
    WEIR_ASSIGN(BlockData data, publisher_->TakeHeld(*fetch));
    outbox_.Send(kCoordinator, std::move(data));
  } else if (recovery_) {
    advanced_ = true;
    return Within("the checkpoint", recovery_->Handle(kCoordinator, message));
  }
  return OkStatus();
}

void ShardNode::OnEnd(const End& end) {
  // With weights to lose, it outwaits a shard 0 that was restarted with the wrong job.
  const bool outwaits =
      end.kind == End::Kind::kRefused && publisher_ && end.reason != kOfAnotherRun;
  if (outwaits || end.kind == End::Kind::kBusy) {
    coordinator_says_ =
        outwaits ? job_.cluster.DescribeShard(0) + ", which refuses it: " + end.reason : end.reason;
    outbox_.Cut(kCoordinator, "it has left");
  } else if (end.kind == End::Kind::kLeaving) {  // this process alone is to go
    outcome_ = leaving_ ? ToldToLeave() : Failed("{}", end.reason);
  } else {
    outcome_ = OutcomeOf(end, job_.cluster.DescribeShard(0), name());
    job_ended_ = end.kind != End::Kind::kRefused;
  }
}

Status ShardNode::OnCharter(const Charter& charter) {
  if (!charter.manifest || charter.planned_workers < 1)
    return Failed("the coordinator named no model");
  WEIR_TRY(Validate(*charter.manifest));
  charter_ = charter;
  chartered_ = true;
  told_.reset();
  coordinator_says_.clear();
  const Plan plan(job_.training, charter.manifest->samples, charter.planned_workers);
  tally_.set_total_steps(plan.total_steps());
  if (publisher_ && publisher_->version().era == charter.era) return OkStatus();

  recovery_.reset();
  if (publisher_ && job_.workers_bring_weights() && charter.origin == Charter::Origin::kSeed) {
    ServeFirstWeights(std::move(publisher_->shard()), publisher_->version());  // it has them still
    return OkStatus();
  }
  // Its workers may now hold the only first weights, and a new Hello says which of them do.
  if (publisher_ && job_.workers_bring_weights() && charter.origin == Charter::Origin::kReplicas) {
    for (const auto& [peer, hello] : callers_) outbox_.Cut(peer, "the job has begun a new era");
  }
  publisher_.reset();
  WEIR_ASSIGN(Shard shard, Shard::Create(job_, *charter.manifest, index_, device_));
  if (job_.workers_bring_weights() || charter.origin != Charter::Origin::kSeed) {
    recovery_.emplace(job_, std::move(shard), charter, terms_, outbox_);
  } else {
    ServeFirstWeights(std::move(shard), Version());
  }
  return OkStatus();
}

// A worker whose replica is at `from` has them already.
void ShardNode::ServeFirstWeights(Shard shard, const Version& from) {
  const Version first{charter_.value().era, charter_.value().era, 0};
  UpdateLog log(shard.weights());
  log.Append({from, first});
  Serve(std::move(shard), first, std::move(log));
}

// Rosters come from the coordinator and, ahead of any push that depends on one, from the workers.
void ShardNode::Follow(const Roster& roster) {
  if (roster.version <= roster_.version) return;
  roster_ = roster;
  if (publisher_) publisher_->Follow(roster);
}

void ShardNode::Serve(Shard shard, Version version, UpdateLog log) {
  publisher_.emplace(job_, std::move(shard), version, std::move(log), tally_, outbox_);
  publisher_->Follow(roster_);
  for (auto& [peer, hello] : callers_) Subscribe(peer, hello);
}

void ShardNode::OnWorker(PeerId peer, const Hello& hello) {
  Hello& kept = callers_[peer] = {
      .id = hello.id, .identity = hello.identity, .version = hello.version, .whole = hello.whole};
  if (publisher_) Subscribe(peer, kept);
}

void ShardNode::Subscribe(PeerId peer, Hello& hello) {
  const Version& own = publisher_.value().version();
  if (std::pair(hello.version.era, hello.version.term) > std::pair(own.era, own.term)) {
    outcome_ = Replaced(index_);
    return;
  }
  publisher_.value().Subscribe(peer, hello);
  hello.whole = false;  // its replica moves on from here
}

Status ShardNode::Handle(PeerId peer, const Message& message) {
  if (const auto* roster = std::get_if<Roster>(&message)) {
    Follow(*roster);
    return OkStatus();
  }
  if (publisher_) return publisher_->Handle(peer, message);
  advanced_ = advanced_ || std::holds_alternative<BlockData>(message);
  return recovery_ ? recovery_->Handle(peer, message) : OkStatus();
}

void ShardNode::OnGone(PeerId peer) {
  callers_.erase(peer);
  if (publisher_) publisher_->Unsubscribe(peer);
  if (recovery_) recovery_->OnGone(peer);
}

void ShardNode::Advance(double now) {
  if (leaving_ && !chartered_ && !outcome_) outcome_ = ToldToLeave();
  if (outcome_) return;
  if (redial_.Due(now)) {
    outbox_.Send(kCoordinator,
                 Hello{.run_id = charter_ ? charter_->run_id : 0,
                       .id = terms_.id(),
                       .from_shard = true,
                       .shard = index_,
                       .settings = AgreedSettings(job_),
                       .version = publisher_ ? publisher_->version() : Version(),
                       .memory = {.era = charter_ ? charter_->era : 0, .roster = roster_}});
  }
  if (recovery_) recovery_->Advance(callers_, roster_);
  if (recovery_ && recovery_->done()) FinishRecovery(now);
  if (publisher_ && !outcome_) {
    if (const Status advanced = publisher_->Advance(); !advanced.ok()) outcome_ = advanced;
  }
  if (!outcome_) TellStanding();
}

void ShardNode::FinishRecovery(double now) {
  Recovery::Result result = std::move(recovery_.value().result());
  recovery_.reset();
  if (result.first) return ServeFirstWeights(std::move(result.shard), result.version.value());
  const uint64_t era = charter_.value().era;
  Version version{era, era, 1};  // a checkpoint's: its number says that it has been trained
  if (result.version) {
    uint64_t highest = std::cmp_less(index_, roster_.terms.size()) ? roster_.terms[index_] : 0;
    for (const auto& [peer, hello] : callers_) {
      if (hello.version.era != 0) highest = std::max(highest, hello.version.term);
    }
    version = {era, terms_.Above(highest, now), result.version->number};
    result.log.Append({*result.version, version});
    outbox_.Warn(fmt::format("{} has recovered its weights at update {} from worker {}", name(),
                             version.number, result.donor));
  }
  Serve(std::move(result.shard), version, std::move(result.log));
}

void ShardNode::TellStanding() {
  if (!chartered_) return;
  Standing standing{.era = charter_.value().era, .leaving = leaving_.has_value()};
  if (recovery_ && recovery_->stranded()) standing.stranded = roster_.version;
  if (publisher_) {
    standing.term = publisher_->version().term;
    standing.mark = publisher_->held_mark();
    standing.number = publisher_->held_number();
    standing.optimizer_steps = publisher_->shard().optimizer_steps();
  }
  const auto key = [](const Standing& s) {
    return std::tuple(s.term, s.stranded, s.mark, s.leaving);
  };
  if (told_ && key(*told_) == key(standing)) return;
  outbox_.Send(kCoordinator, *(told_ = standing));
}

void ShardNode::Tick(double now) {
  if (publisher_) publisher_->Tick(now);
  if (recovery_) recovery_->Tick(now);
  if (leaving_ && leaving_->Advance(now) > job_.cluster.worker_timeout_seconds)
    outcome_ = ToldToLeave();
  if (recovery_ && now >= next_word_ && std::exchange(advanced_, false)) {
    next_word_ = now + 1;
    outbox_.Send(kCoordinator, Wait{.advancing = true});
  }
  // Once it has named the run, the coordinator keeps the time.
  if (chartered_ || index_ == 0) patience_.Reset();
  patience_.Advance(now);
  if (chartered_ || index_ == 0) return;
  const std::string whom = WaitingFor();
  if (const std::optional<std::string> note = patience_.Note(whom)) outbox_.Tell(*note);
  if (const Status in_time = patience_.Check(job_.cluster.start_timeout_seconds, whom);
      !in_time.ok())
    outcome_ = in_time;
}

void ShardNode::Leave() {
  if (!leaving_) leaving_.emplace();
}

std::string ShardNode::WaitingFor() const {
  if (chartered_) return recovery_ ? recovery_->WaitingFor() : "";
  return coordinator_says_.empty() ? job_.cluster.DescribeShard(0) : coordinator_says_;
}

StatusOr<Payload> ShardNode::ReadWeights(size_t block) {
  if (!publisher_) return absl::FailedPreconditionError(name() + " has no weights yet");
  return publisher_->shard().Read(block, ArrayKind::kWeights);
}

TrainingMeasures ShardNode::Measures() const {
  TrainingMeasures measures = tally_.Measures();
  if (job_.scripted) measures.loss.reset();  // a script keeps it to itself
  if (publisher_) measures.release = publisher_->shard().stats();
  return measures;
}

}  // namespace weir
