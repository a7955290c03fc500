#include "server/shard/shard_node.h"

#include "common/job/plan.h"
#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"

namespace weir {

ShardNode::ShardNode(const Job& job, int index, CpuDevice& device, IdGenerator& ids, Outbox& outbox)
    : job_(job),
      index_(index),
      device_(device),
      ids_(ids),
      outbox_(outbox),
      tables_(job, index, device.pool(), outbox) {}

void ShardNode::OnCoordinator(const Message& message) {
  if (const Status handled = Dispatch(message); !handled.ok()) outcome_ = handled;
}

Status ShardNode::Dispatch(const Message& message) {
  if (const auto* run_info = std::get_if<RunInfo>(&message)) return OnRunInfo(*run_info);
  if (const auto* order = std::get_if<Replacement>(&message)) return OnReplacement(*order);
  if (std::holds_alternative<RowFetch>(message) || std::holds_alternative<RowData>(message))
    return OnRowMessage(message);
  if (const auto* membership = std::get_if<Membership>(&message)) {
    OnMembership(*membership);
  } else if (const auto* wait = std::get_if<Wait>(&message)) {
    waiting_for_ = wait->whom;
    if (wait->advancing) deadline_.Reset();
    if (run_info_) deadline_.Postpone();  // the coordinator times this wait itself
  } else if (const auto* end = std::get_if<End>(&message)) {
    OnEnd(*end);
  } else if (const auto* lost = std::get_if<Lost>(&message)) {
    if (has_run_info_) {
      outbox_.Warn(fmt::format("lost {}: {}", job_.cluster.DescribeShard(0), lost->reason));
      waiting_for_.clear();
    }
    reconnect_.Lose();
    has_run_info_ = false;
    recovery_.reset();  // only the membership says which workers to wait for
    tables_.OnCoordinatorLost();
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    if (!publisher_ || publisher_->snapshot_barrier() != fetch->tag) return OkStatus();
    WEIR_ASSIGN(BlockData data, publisher_->TakeFromSnapshot(*fetch));
    outbox_.Send(kCoordinator, std::move(data));
  } else if (recovery_) {
    recovery_advanced_ = true;
    return Within("the checkpoint", recovery_->Handle(kCoordinator, message));
  }
  return OkStatus();
}

Status ShardNode::OnRowMessage(const Message& message) {
  if (const auto* data = std::get_if<RowData>(&message)) {
    const StatusOr<bool> wanted = tables_.OnCheckpointRows(*data);
    recovery_advanced_ = recovery_advanced_ || wanted.value_or(false);
    return Within("the checkpoint", wanted.status());
  }
  const auto& fetch = std::get<RowFetch>(message);
  if (!publisher_ || publisher_->snapshot_barrier() != fetch.tag) return OkStatus();
  if (std::optional<RowData> data = publisher_->TakeFromSnapshot(fetch))
    outbox_.Send(kCoordinator, *std::move(data));
  return OkStatus();
}

void ShardNode::OnEnd(const End& end) {
  // A shard that has weights retries when refused, because shard 0 may have been restarted with the
  // wrong job, and exiting would lose the weights.
  const bool retries =
      end.kind == End::Kind::kRefused && publisher_ && end.cause != Cause::kOtherRun;
  if (retries || end.kind == End::Kind::kBusy) {
    waiting_for_ =
        retries ? job_.cluster.DescribeShard(0) + ", which refuses it: " + end.reason : end.reason;
    outbox_.Cut(kCoordinator, "it has left");
  } else if (end.kind == End::Kind::kLeaving) {  // this process exits, and the job goes on
    outcome_ = leaving_ ? ToldToLeave() : FailureOf(end);
  } else {
    outcome_ = OutcomeOf(end, job_.cluster.DescribeShard(0), name());
    job_ended_ = end.kind != End::Kind::kRefused;
  }
}

Status ShardNode::OnRunInfo(const RunInfo& run_info) {
  if (!run_info.manifest || run_info.planned_workers < 1)
    return Failed("the coordinator named no model");
  WEIR_TRY(CheckAnswer(job_.features, run_info.features, job_.cluster.DescribeShard(0)));
  WEIR_TRY(Validate(*run_info.manifest));
  run_info_ = run_info;
  has_run_info_ = true;
  reported_state_.reset();
  staged_.reset();
  waiting_for_.clear();
  const Plan plan(job_.training, run_info.manifest->samples, run_info.planned_workers);
  shard_stats_.set_total_steps(plan.total_steps());
  WEIR_TRY(tables_.OnRunInfo(run_info));
  if (publisher_ && publisher_->version().generation == run_info.generation) return OkStatus();

  recovery_.reset();
  if (publisher_ && job_.workers_bring_weights() && run_info.origin == RunInfo::Origin::kSeed) {
    ServeFirstWeights(std::move(publisher_->shard()),
                      publisher_->version());  // the ones it already has
    return OkStatus();
  }
  // The workers may now hold the only copy of the first weights. Cutting their links makes each
  // send a new Hello, which says whether it has them.
  if (publisher_ && job_.workers_bring_weights() && run_info.origin == RunInfo::Origin::kReplicas) {
    for (const auto& [peer, hello] : callers_)
      outbox_.Cut(peer, "the job has begun a new generation");
  }
  publisher_.reset();
  WEIR_ASSIGN(Shard shard, Shard::Create(job_, *run_info.manifest, index_, device_));
  if (job_.workers_bring_weights() || run_info.origin != RunInfo::Origin::kSeed) {
    recovery_.emplace(job_, std::move(shard), run_info, ids_, outbox_);
  } else {
    ServeFirstWeights(std::move(shard), Version());
  }
  return OkStatus();
}

// A worker whose replica has version `from` already holds these weights and downloads nothing.
void ShardNode::ServeFirstWeights(Shard shard, const Version& from) {
  const Version first{run_info_.value().generation, run_info_.value().generation, 0};
  UpdateLog log(shard.weights());
  log.Append({from, first});
  Serve(std::move(shard), first, std::move(log));
}

// A membership comes from the coordinator, and also from each worker ahead of the first push that
// depends on it. The first copy of each version is the one that counts.
void ShardNode::OnMembership(const Membership& membership) {
  if (membership.version <= membership_.version) return;
  membership_ = membership;
  if (publisher_) publisher_->OnMembership(membership);
}

Status ShardNode::OnReplacement(const Replacement& order) {
  if (!publisher_) return OkStatus();
  if (!order.commit) {
    staged_.emplace(order, publisher_->shard().ids(), outbox_);
  } else if (staged_ && staged_->id() == order.id && staged_->complete()) {
    WEIR_TRY(Within("the offered weights", publisher_->ReplaceWeights(staged_->TakeBlocks())));
    staged_.reset();
    replaced_ = order.id;
  }
  return OkStatus();
}

void ShardNode::Serve(Shard shard, Version version, UpdateLog log) {
  publisher_.emplace(job_, std::move(shard), version, std::move(log), shard_stats_, tables_,
                     outbox_);
  publisher_->OnMembership(membership_);
  for (auto& [peer, hello] : callers_) Subscribe(peer, hello);
}

void ShardNode::OnWorker(PeerId peer, const Hello& hello) {
  Hello& kept = callers_[peer] = {.id = hello.id,
                                  .identity = hello.identity,
                                  .version = hello.version,
                                  .whole = hello.whole,
                                  .features = hello.features,
                                  .from_relay = hello.from_relay};
  if (publisher_) Subscribe(peer, kept);
}

void ShardNode::Subscribe(PeerId peer, Hello& hello) {
  const Version& own = publisher_.value().version();
  // A relay names no run, so its replica may be of another one.
  if (!hello.from_relay && std::pair(hello.version.generation, hello.version.term) >
                               std::pair(own.generation, own.term)) {
    outcome_ = Replaced(index_);
    return;
  }
  publisher_.value().Subscribe(peer, hello);
  hello.whole = false;  // updates now change the replica, so this version is out of date
}

Status ShardNode::Handle(PeerId peer, const Message& message) {
  if (const auto* membership = std::get_if<Membership>(&message)) {
    OnMembership(*membership);
    return OkStatus();
  }
  if (const auto* data = std::get_if<BlockData>(&message); data != nullptr && staged_)
    recovery_advanced_ = staged_->OnBlockData(*data) || recovery_advanced_;
  if (publisher_) return publisher_->Handle(peer, message);
  recovery_advanced_ = recovery_advanced_ || std::holds_alternative<BlockData>(message);
  return recovery_ ? recovery_->Handle(peer, message) : OkStatus();
}

void ShardNode::OnGone(PeerId peer) {
  callers_.erase(peer);
  tables_.OnGone(peer);
  if (publisher_) publisher_->Unsubscribe(peer);
  if (recovery_) recovery_->OnGone(peer);
}

Hello ShardNode::MakeHello(bool owns_rows) const {
  const uint64_t generation = run_info_ ? run_info_->generation : 0;
  Hello hello{.run_id = run_info_ ? run_info_->run_id : 0,
              .id = ids_.id(),
              .from_shard = true,
              .shard = index_,
              .settings = AgreedSettings(job_),
              .version = publisher_ ? publisher_->version() : Version(),
              .recovery_state = {.generation = generation, .membership = membership_},
              .features = job_.features,
              .owns_rows = owns_rows};
  if (owns_rows) hello.version.generation = generation;
  return hello;
}

void ShardNode::Advance(double now) {
  if (leaving_ && !has_run_info_ && !outcome_) outcome_ = ToldToLeave();
  if (outcome_) return;
  if (reconnect_.Due(now)) outbox_.Send(kCoordinator, MakeHello(/*owns_rows=*/false));
  if (recovery_) recovery_->Advance(callers_, membership_);
  if (recovery_ && recovery_->done() && tables_.loaded()) FinishRecovery(now);
  if (tables_.any()) {
    const std::function<Hello()> hello = [this] { return MakeHello(/*owns_rows=*/true); };
    tables_.Advance(publisher_ ? publisher_->version().term : 0, has_run_info_ ? hello : nullptr,
                    now);
  }
  for (auto caller = callers_.begin(); staged_ && caller != callers_.end(); ++caller) {
    if (caller->second.id == staged_->worker()) staged_->Advance(caller->first);
  }
  if (publisher_ && !outcome_) {
    if (const Status advanced = publisher_->Advance(now); !advanced.ok()) outcome_ = advanced;
  }
  if (!outcome_) TellShardState(now);
}

void ShardNode::FinishRecovery(double now) {
  Recovery::Result result = std::move(recovery_.value().result());
  recovery_.reset();
  if (result.first) return ServeFirstWeights(std::move(result.shard), result.version.value());
  const uint64_t generation = run_info_.value().generation;
  // Weights from a checkpoint get this version, whose number shows that they are trained. Weights
  // from a replica keep its number and get a new term.
  Version version{generation, generation, 1};
  if (result.version) {
    uint64_t highest =
        std::cmp_less(index_, membership_.terms.size()) ? membership_.terms[index_] : 0;
    for (const auto& [peer, hello] : callers_) {
      if (hello.version.generation != 0) highest = std::max(highest, hello.version.term);
    }
    version = {generation, ids_.Above(highest, now), result.version->number};
    result.log.Append({*result.version, version});
    outbox_.Warn(fmt::format("{} has recovered its weights at update {} from worker {}", name(),
                             version.number, result.donor));
  }
  Serve(std::move(result.shard), version, std::move(result.log));
}

// The coordinator uses this time only to say what limits the job.
void ShardNode::MeasureStep(double now) {
  constexpr double kSecondsBetween = 2;
  const int64_t steps = shard_stats_.Measures().steps;
  if (!publisher_ || steps < 2 || now < next_measurement_ ||
      !run_info_.value().common_features.contains(kPipeline))
    return;
  next_measurement_ = now + kSecondsBetween;
  const Shard& shard = publisher_->shard();
  step_seconds_ = static_cast<float>((shard.aggregate_seconds() + shard.publish_seconds()) /
                                     static_cast<double>(steps));
}

void ShardNode::TellShardState(double now) {
  if (!has_run_info_) return;
  ShardState shard_state{.generation = run_info_.value().generation,
                         .leaving = leaving_.has_value(),
                         .staged = staged_ && staged_->complete() ? staged_->id() : 0,
                         .replaced = replaced_,
                         .step_seconds = step_seconds_};
  if (recovery_ && (recovery_->unrecoverable() || tables_.lost()))
    shard_state.unrecoverable = membership_.version;
  if (publisher_) {
    shard_state.term = publisher_->version().term;
    shard_state.barrier = publisher_->snapshot_barrier();
    shard_state.number = publisher_->snapshot_number();
    shard_state.optimizer_steps = publisher_->shard().optimizer_steps();
    shard_state.copying = tables_.copying();
  }
  if (tables_.any() && (now >= next_counts_ || membership_.barrier.final)) {
    next_counts_ = now + 1;
    reported_counts_ = tables_.store().counts();
  }
  shard_state.tables = reported_counts_;
  const auto key = [](const ShardState& s) {
    return std::tie(s.term, s.unrecoverable, s.barrier, s.leaving, s.staged, s.replaced,
                    s.step_seconds, s.copying, s.tables);
  };
  if (reported_state_ && key(*reported_state_) == key(shard_state)) return;
  outbox_.Send(kCoordinator, *(reported_state_ = shard_state));
}

void ShardNode::Tick(double now) {
  if (publisher_) publisher_->Tick(now);
  MeasureStep(now);
  if (recovery_) recovery_->Tick(now);
  if (staged_) staged_->Tick(now);
  if (leaving_ && leaving_->Advance(now) > job_.cluster.worker_timeout_seconds)
    outcome_ = ToldToLeave();
  if ((recovery_ || staged_ || tables_.copying()) && now >= next_progress_notice_ &&
      std::exchange(recovery_advanced_, false)) {
    next_progress_notice_ = now + 1;
    outbox_.Send(kCoordinator, Wait{.advancing = true});
  }
  // Once the coordinator has named the run, its deadline applies and this one does not.
  if (has_run_info_ || index_ == 0) deadline_.Reset();
  deadline_.Advance(now);
  if (has_run_info_ || index_ == 0) return;
  const std::string whom = WaitingFor();
  if (const std::optional<std::string> note = deadline_.Note(whom)) outbox_.Tell(*note);
  if (const Status in_time = deadline_.Check(job_.cluster.start_timeout_seconds, whom);
      !in_time.ok())
    outcome_ = in_time;
}

void ShardNode::Leave() {
  if (!leaving_) leaving_.emplace();
}

size_t ShardNode::workers() const {
  return std::ranges::count(callers_, false,
                            [](const auto& caller) { return caller.second.from_relay; });
}

std::string ShardNode::WaitingFor() const {
  if (has_run_info_ && recovery_ && recovery_->done()) return "its rows";
  if (has_run_info_) return recovery_ ? recovery_->WaitingFor() : "";
  return waiting_for_.empty() ? job_.cluster.DescribeShard(0) : waiting_for_;
}

StatusOr<Payload> ShardNode::ReadWeights(size_t block) {
  if (!publisher_) return absl::FailedPreconditionError(name() + " has no weights yet");
  return publisher_->shard().Read(block, ArrayKind::kWeights);
}

TrainingMeasures ShardNode::Measures() const {
  TrainingMeasures measures = shard_stats_.Measures();
  if (job_.scripted) measures.loss.reset();  // only the coordinator knows a script's loss
  if (publisher_) measures.compression = publisher_->shard().stats();
  return measures;
}

}  // namespace weir
