#include "server/coordinator/coordinator.h"

#include "common/protocol/ending.h"

namespace weir {
namespace {

constexpr int64_t kNamedSkips = 20;  // after which only the count grows

}  // namespace

Coordinator::Coordinator(const Job& job, OutputState output_state, IdGenerator& terms,
                         Outbox& outbox, std::function<TrainingMeasures()> own)
    : job_(job),
      ids_(terms),
      outbox_(outbox),
      own_(std::move(own)),
      bootstrap_(job, std::move(output_state), terms, outbox),
      shard_registry_(job),
      worker_registry_(job) {
  if (job.compression.automatic) ratio_controller_.emplace(job);
}

StatusOr<bool> Coordinator::Admit(PeerId peer, const Hello& hello) {
  WEIR_ASSIGN(const bool other_manifest, bootstrap_.Vet(hello));
  for (const auto& [earlier, worker] : worker_registry_.workers()) {
    if (other_manifest)
      outbox_.Send(earlier,
                   End{End::Kind::kRefused, "its model or data differs from the running job's"});
  }
  changed_ = true;
  if (scheduler_ && (hello.recovery_state.membership.version.term > membership_.version.term ||
                     hello.recovery_state.generation > bootstrap_.run_info().generation)) {
    outcome_ = Replaced(0);
    return false;
  }
  bootstrap_.Learn(hello);
  shard_registry_.LearnTerms(hello.recovery_state.membership.terms);
  if (hello.from_shard) {
    if (!shard_registry_.Admit(peer, hello, bootstrap_.recovery_state().generation, outbox_))
      return false;
    if (scheduler_) scheduler_->RemoveAll();  // in case it has taken another's place
  } else {
    worker_registry_.Add(peer, hello);
    if (awaits_callers_ || !scheduler_) called_.insert(hello.id);
    if (scheduler_ && !first_participants_) Event("join", Describe(hello.identity));
  }
  if (bootstrap_.run_info().generation == 0) return true;
  outbox_.Send(peer, membership_);
  SendRunInfo(peer, hello.from_shard, RunInfo::Origin::kReplicas);
  return true;
}

void Coordinator::SendRunInfo(PeerId peer, bool shard, RunInfo::Origin origin) {
  const RunInfo& own = bootstrap_.run_info();
  outbox_.Send(peer, RunInfo{own.run_id, own.generation, own.planned_workers, origin,
                             first_participants_ ? own.checkpoint : 0, own.optimizer_steps,
                             shard ? own.manifest : std::nullopt, own.features});
}

void Coordinator::OnGone(PeerId peer, const End& how) {
  changed_ = true;
  const bool diverged = how.kind == End::Kind::kDiverged;
  const auto announce = [&](const std::string& who, const WorkerStatus* gone = nullptr) {
    const std::string text =
        how.kind == End::Kind::kFailed
            ? fmt::format("lost {}: {}", who, how.reason)
            : fmt::format("{} left: {}", who, diverged ? "its numbers are not finite" : how.reason);
    outbox_.Warn(text);
    Event("leave", text, gone);
  };
  if (const std::optional<int> shard = shard_registry_.Remove(peer)) {
    announce(job_.cluster.DescribeShard(*shard));
    if (scheduler_) scheduler_->RemoveAll();
    if (diverged) EndJob(FailureOf(how));
  } else if (const WorkerRegistry::Worker* worker = worker_registry_.Find(peer)) {
    if (scheduler_) scheduler_->Remove(worker->id);
    if (assigner_) assigner_->Remove(worker->id);
    job_stats_.Forget(worker->id);
    const WorkerStatus gone = ToWorkerStatus(*worker, "");
    announce(Describe(worker->identity), &gone);
    worker_registry_.Remove(peer);
    if (worker_registry_.size() == 0) bootstrap_.ForgetManifest();
    if (worker_registry_.size() == 0 && diverged) EndJob(FailureOf(how));
  }
}

void Coordinator::Handle(PeerId peer, const Message& message, double now) {
  changed_ = changed_ || !(std::holds_alternative<Push>(message) ||
                           std::holds_alternative<BatchRequest>(message));
  if (std::holds_alternative<Fetch>(message) || std::holds_alternative<BlockData>(message)) {
    if (!scheduler_ || scheduler_->empty()) NoteActivity();
  }
  if (WorkerRegistry::Worker* worker = worker_registry_.Find(peer)) {
    OnWorker(peer, *worker, message, now);
  } else if (const std::optional<int> shard = shard_registry_.ShardOf(peer)) {
    OnShard(*shard, peer, message);
  }
}

void Coordinator::OnWorker(PeerId peer, WorkerRegistry::Worker& worker, const Message& message,
                           double now) {
  if (const auto* join_request = std::get_if<JoinRequest>(&message)) {
    if (scheduler_ && join_request->incarnation > worker.spent)
      scheduler_->Remove(worker.id, join_request->done);
    worker.join_request = *join_request;
    one_has_closed_ = one_has_closed_ || join_request->closed;
    worker.step_seconds = join_request->step_seconds;
    if (scheduler_ && !first_participants_)
      job_stats_.RecordSeconds(join_request->train_seconds, now);
  }
  if (!scheduler_) return;
  const auto* push = std::get_if<Push>(&message);
  const bool counted = push != nullptr && scheduler_->Record(worker.id, *push);
  if (assigner_) OnScript(*assigner_, peer, worker, message, counted);
  if (counted) {
    NoteActivity();
    worker.timer.Reset();
    job_stats_.Record(*push, now);
    if (ratio_controller_) AdjustRatio(*ratio_controller_, *push, now);
    if (push->trained()) {
      worker.step_seconds = push->seconds;
      bootstrap_.NoteTraining();
      unsaved_ = true;
    }
    if (push->skipped && job_stats_.totals().skipped_steps <= kNamedSkips) {
      outbox_.Warn(Describe(worker.identity) +
                   " skipped a step whose loss or gradient is not finite");
      Event("skip", Describe(worker.identity));
    }
  } else if (const auto* report = std::get_if<Report>(&message)) {
    if (scheduler_->Find(worker.id) != nullptr || ending_) NoteActivity();
    worker.timer.Reset();
    job_stats_.Record(worker.id, std::exchange(worker.report, *report), *report, now);
  } else if (const auto* evaluation = std::get_if<Evaluation>(&message)) {
    job_stats_.Record(evaluation->scores);
    if (ending_ && evaluation->barrier == ending_->barrier.id) Judge(*ending_, evaluation->scores);
    JobStatus evaluated = status();
    if (evaluation->barrier == 0)
      DescribePosition(scheduler_->plan(), std::max<int64_t>(evaluation->position, 0), evaluated);
    outbox_.history.push_back(HistoryLine("evaluation", evaluated));
  }
}

void Coordinator::AdjustRatio(RatioController& ratio_controller, const Push& push, double now) {
  ratio_controller.Record(push, scheduler_.value().size(), now);
  if (!ratio_controller.overwhelmed() || std::exchange(told_overwhelmed_, true)) return;
  outbox_.Warn(
      fmt::format("sending and coding slow the job even at compression.max_ratio, {:g}; raise that "
                  "or the batch size",
                  job_.compression.max_ratio));
}

void Coordinator::OnShard(int shard, PeerId peer, const Message& message) {
  if (const auto* shard_state = std::get_if<ShardState>(&message)) {
    if (shard_state->generation != bootstrap_.run_info().generation) return;
    const bool recovered = scheduler_ &&
                           shard_state->term > shard_registry_.places()[shard].highest_term &&
                           shard_state->term != shard_state->generation;
    shard_registry_.Record(shard, *shard_state);
    if (recovered) Event("recovery", job_.cluster.DescribeShard(shard));
    if (checkpoint_fetch_ && shard_state->barrier == checkpoint_fetch_->barrier().id)
      checkpoint_fetch_->OnHeld(shard, peer, *shard_state);
  } else if (const auto* data = std::get_if<BlockData>(&message)) {
    if (checkpoint_fetch_ && checkpoint_fetch_->OnData(shard, *data)) disk_silence_.Reset();
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    StatusOr<BlockData> read = bootstrap_.Read(*fetch);
    if (!read.ok()) return EndJob(read.status());
    if (fetch->tag == bootstrap_.run_info().generation) outbox_.Send(peer, *std::move(read));
  } else if (std::holds_alternative<Wait>(message)) {
    NoteActivity();
  }
}

void Coordinator::Complete(PeerId peer, Update& update, double now) {
  const WorkerRegistry::Worker* worker = worker_registry_.Find(peer);
  if (!scheduler_ || worker == nullptr) return;
  update.leases = scheduler_->Assign(worker->id, update);
  update.position = assigner_ ? assigner_->position() : scheduler_->position();
  if (assigner_) update.progress = assigner_->progress();
  if (ratio_controller_) update.ratio = ratio_controller_->ratio();
  if (now >= totals_sent_ + 1 && job_stats_.totals().train_seconds > 0) totals_sent_ = now;
  if (now == totals_sent_) update.totals = job_stats_.totals();
}

void Coordinator::Advance(double now) {
  if (outcome_ || !(std::exchange(changed_, false) ||
                    (scheduler_ && (scheduler_->settled() || StepsDue(*scheduler_)))))
    return;
  if (const Status begun = Begin(now); !begun.ok()) return EndJob(begun);
  if (bootstrap_.run_info().generation == 0) {
    // Daemons with the state of a run must not be told that it is over.
    if (stop_ && !bootstrap_.heard_of_run() &&
        !(bootstrap_.output_state().survivors && awaits_callers_))
      EndJob(OkStatus());
    return;
  }
  if (!scheduler_ && shard_registry_.places()[0].shard_state.term != 0) StartScheduling(now);
  if (scheduler_) {
    AdvanceCheckpoint(*scheduler_, now);
    AdvanceEnding(*scheduler_, now);
    if (shard_registry_.serving() && !ending_ && !stop_)
      worker_registry_.AddWaiting(*scheduler_, shard_registry_.HighestTerms(), LeastParticipants());
    if (first_participants_ && !scheduler_->empty()) first_participants_ = false;
    if (assigner_) Assign(*assigner_);
  }
  AdvanceLeaves(now);
  if (!outcome_) PublishMembership(now);
}

// Every shard has its say first, because any of them may know of a later era.
Status Coordinator::Begin(double now) {
  const RunInfo& run_info = bootstrap_.run_info();
  if (!shard_registry_.linked() || !run_info.manifest) return OkStatus();
  if (bootstrap_.heard_of_run()) {
    if (!bootstrap_.knows_model()) return OkStatus();
    bootstrap_.Adopt();
    age_.Reset();
    awaits_callers_ = true;
  } else {
    if (run_info.generation != 0)
      PublishMembership(now);  // a worker that has just come may have the weights
    const auto unrecoverable = [&](const ShardRegistry::Place& place) {
      return place.shard_state.unrecoverable == membership_.version;
    };
    const bool may_call = bootstrap_.output_state().survivors && awaits_callers_;
    const bool due = run_info.generation == 0
                         ? worker_registry_.size() >= job_.cluster.workers && !may_call && !stop_
                         : std::ranges::any_of(shard_registry_.places(), unrecoverable) &&
                               (stop_ || worker_registry_.size() >= job_.cluster.min_workers);
    if (!due) return OkStatus();
    WEIR_ASSIGN(const bool started,
                bootstrap_.StartGeneration(std::ranges::max(shard_registry_.HighestTerms()), now));
    if (!started) return OkStatus();
  }
  first_participants_ = run_info.origin != RunInfo::Origin::kReplicas;
  scheduler_.reset();
  assigner_.reset();
  checkpoint_fetch_.reset();
  ending_.reset();
  out_of_patience_ = false;
  shard_registry_.BeginGeneration();
  PublishMembership(now);
  for (const ShardRegistry::Place& place : shard_registry_.places())
    SendRunInfo(place.peer.value_or(0), /*shard=*/true, run_info.origin);
  for (const auto& [peer, worker] : worker_registry_.workers())
    SendRunInfo(peer, /*shard=*/false, run_info.origin);
  return OkStatus();
}

void Coordinator::StartScheduling(double now) {
  const RecoveryState& recovery_state = bootstrap_.recovery_state();
  const RunInfo::Origin origin = bootstrap_.run_info().origin;
  const StepScheduler& scheduler = scheduler_.emplace(job_, bootstrap_.run_info().manifest.value(),
                                                      job_.scripted ? 0 : recovery_state.position);
  if (job_.scripted) assigner_.emplace(job_, recovery_state.position, recovery_state.progress);
  if (job_.training.early_stopping && !early_stopping_) {
    const std::optional<KeptModel>& best = bootstrap_.output_state().best;
    const bool own = best && bootstrap_.continues() && best->run_id == bootstrap_.run_info().run_id;
    early_stopping_.emplace(*job_.training.early_stopping,
                            own ? std::optional(best->evaluation) : std::nullopt);
  }
  job_stats_ = JobStats(recovery_state.totals);
  started_ = true;
  unsaved_ = origin == RunInfo::Origin::kReplicas;
  if (origin == RunInfo::Origin::kCheckpoint) saved_position_ = recovery_state.position;
  next_checkpoint_ = now + job_.checkpoint.every_seconds;
  checkpoint_step_ = StepReached(scheduler);
  if (origin == RunInfo::Origin::kReplicas) return Event("recovery", job_.cluster.DescribeShard(0));
  Event(origin == RunInfo::Origin::kSeed ? "start" : "resume");
}

// The first workers of an era begin together, so that a sync job is the same in every run.
int64_t Coordinator::LeastParticipants() const {
  const ClusterSpec& cluster = job_.cluster;
  if (!first_participants_ || waited_ > cluster.step_timeout_seconds) return cluster.min_workers;
  return std::clamp<int64_t>(worker_registry_.size(), cluster.min_workers, cluster.workers);
}

// In the order of their first arrival, so that a script's rank outlives a link. Shards that recover
// also wait for the last coordinator's workers, until those have had their time.
std::vector<uint64_t> Coordinator::Members() const {
  std::vector<uint64_t> members;
  std::set<uint64_t> unplaced;
  for (const auto& [peer, worker] : worker_registry_.workers()) unplaced.insert(worker.id);
  const bool awaits = awaits_callers_ && bootstrap_.run_info().origin == RunInfo::Origin::kReplicas;
  for (const uint64_t worker : bootstrap_.recovery_state().membership.workers) {
    if (unplaced.erase(worker) > 0 || (awaits && !called_.contains(worker)))
      members.push_back(worker);
  }
  for (const auto& [peer, worker] : worker_registry_.workers()) {
    if (unplaced.contains(worker.id)) members.push_back(worker.id);
  }
  return members;
}

void Coordinator::PublishMembership(double now) {
  Membership next{.version = membership_.version,
                  .workers = Members(),
                  .terms = shard_registry_.HighestTerms(),
                  .saved = bootstrap_.saved(),
                  .evaluator = Evaluator()};
  if (job_.scripted) next.leader = Leader(next.workers);
  const Membership& remembered = bootstrap_.recovery_state().membership;
  if (scheduler_) next.participants = scheduler_->participants();
  if (checkpoint_fetch_) next.barrier = checkpoint_fetch_->barrier();
  if (ending_) next.barrier = ending_->barrier;
  if (next.version.term == 0 || next.version.term < remembered.version.term)
    next.version.term = ids_.Above(remembered.version.term, now);
  if (next == membership_) return;
  ++next.version.number;
  membership_ = std::move(next);
  for (const auto& [peer, worker] : worker_registry_.workers()) outbox_.Send(peer, membership_);
  for (const ShardRegistry::Place& place : shard_registry_.places()) {
    if (place.peer) outbox_.Send(*place.peer, membership_);
  }
}

void Coordinator::Tick(double now) {
  if (outcome_) return;
  changed_ = true;
  // The first caller may need one timeout to notice the loss, and a worker calls only between
  // steps.
  const double timeouts = bootstrap_.run_info().generation == 0 ? 2 : 1;
  const double limit =
      timeouts * job_.cluster.worker_timeout_seconds + worker_registry_.LongestStep();
  awaits_callers_ = awaits_callers_ &&
                    age_.Advance(now) < std::min(limit, job_.cluster.start_timeout_seconds / 2);
  if (scheduler_) {
    for (const WorkerRegistry::Worker* worker : worker_registry_.RemoveSlow(*scheduler_, now)) {
      const std::string text = fmt::format(
          "going on without {}, which has held the job up for {} (cluster.step_timeout)",
          Describe(worker->identity), HumanSeconds(job_.cluster.step_timeout_seconds));
      outbox_.Warn(text);
      Event("idle", text);
    }
  }
  if (assigner_) Recall(*assigner_, now);
  WatchDisk(now);
  KeepTime(now);
}

void Coordinator::EndJob(const Status& outcome) {
  if (outcome_) return;
  outcome_ = outcome;
  job_ended_ = true;
}

}  // namespace weir
