#include "server/coordinator/coordinator.h"

#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"
#include "common/telemetry/report/bottleneck.h"
#include "server/coordinator/waiting_for.h"

namespace weir {
namespace {

constexpr double kProgressSeconds = 1;
// A job with participants is said to be waiting only after this long without a push.
constexpr double kLongStepSeconds = 5;

}  // namespace

Coordinator::Coordinator(const Job& job, OutputState output, IdGenerator& ids, Outbox& outbox,
                         std::function<TrainingMeasures()> own_shard)
    : context_(job, std::move(output), ids, outbox, [this] { return status(); }),
      checkpointer_(context_),
      ratio_advice_(context_),
      own_shard_(std::move(own_shard)) {
  if (job.compression.automatic) ratio_controller_.emplace(job);
  if (job.consistency.adapts()) window_controller_.emplace(job.consistency);
}

StatusOr<bool> Coordinator::AcceptCaller(PeerId peer, const Hello& hello) {
  RunBootstrap& bootstrap = context_.bootstrap;
  MembershipTracker& members = context_.members;
  WEIR_ASSIGN(const bool manifest_replaced, bootstrap.CheckCaller(hello));
  if (manifest_replaced) {
    for (const auto& [earlier, worker] : members.workers().all())
      context_.outbox.Send(
          earlier, End{End::Kind::kRefused, "its model or data differs from the running job's"});
  }
  changed_ = true;
  const RecoveryState& remembered = hello.recovery_state;
  if (generation_ && (remembered.membership.version.term > members.published().version.term ||
                      remembered.generation > bootstrap.run_info().generation)) {
    outcome_ = Replaced(0);  // the caller has heard from a newer coordinator
    return false;
  }
  bootstrap.Learn(hello);
  members.shards().LearnTerms(remembered.membership.terms);
  if (hello.from_shard) {
    if (!members.shards().AcceptCaller(peer, hello, bootstrap.recovery_state().generation,
                                       context_.outbox))
      return false;
    // It may have replaced another process, which took the pushes in flight with it.
    if (generation_) generation_->scheduler().RemoveAll();
  } else {
    members.AddWorker(peer, hello, generation_.has_value());
    if (generation_ && !members.first_admission_pending())
      context_.control.Event("join", Describe(hello.identity));
  }
  members.Introduce(peer, hello.from_shard);
  return true;
}

void Coordinator::OnGone(PeerId peer, const End& how) {
  changed_ = true;
  const bool diverged = how.kind == End::Kind::kDiverged;
  const auto announce = [&](const std::string& who, const WorkerStatus* gone = nullptr) {
    const std::string text =
        how.kind == End::Kind::kFailed
            ? fmt::format("lost {}: {}", who, how.reason)
            : fmt::format("{} left: {}", who, diverged ? "its training has diverged" : how.reason);
    context_.outbox.Warn(text, how.cause);
    context_.control.Event("leave", text, gone);
  };
  WorkerRegistry& workers = context_.members.workers();
  if (const std::optional<int> shard = context_.members.shards().Remove(peer)) {
    announce(context_.job.cluster.DescribeShard(*shard));
    if (generation_) generation_->scheduler().RemoveAll();
    if (diverged) EndJob(FailureOf(how));
  } else if (const Worker* worker = workers.Find(peer)) {
    if (generation_) {
      generation_->scheduler().Remove(worker->id);
      generation_->samples().OnWorkerGone(worker->id);
    }
    context_.control.stats().Forget(worker->id);
    const WorkerStatus gone = ToWorkerStatus(worker->identity, worker->report, "");
    announce(Describe(worker->identity), &gone);
    workers.Remove(peer);
    if (workers.size() > 0) return;
    context_.bootstrap.ForgetManifest();
    if (diverged) EndJob(FailureOf(how));
  }
}

void Coordinator::Handle(PeerId peer, const Message& message, double now) {
  if (std::holds_alternative<LinkTiming>(message) || std::holds_alternative<RowRequest>(message) ||
      std::holds_alternative<RowGradients>(message))
    return;
  if (!std::holds_alternative<Push>(message) && !std::holds_alternative<BatchRequest>(message))
    changed_ = true;
  // While nobody trains, the transfer of weights counts as progress.
  const bool transfer =
      std::holds_alternative<Fetch>(message) || std::holds_alternative<BlockData>(message) ||
      std::holds_alternative<RowFetch>(message) || std::holds_alternative<RowData>(message);
  if (transfer && (!generation_ || generation_->scheduler().empty())) context_.stall.NoteActivity();
  if (Worker* worker = context_.members.workers().Find(peer)) {
    OnWorker(peer, *worker, message, now);
  } else if (const std::optional<int> shard = context_.members.shards().ShardOf(peer)) {
    OnShard(*shard, peer, message);
  }
}

void Coordinator::OnWorker(PeerId peer, Worker& worker, const Message& message, double now) {
  JobStats& stats = context_.control.stats();
  if (const auto* request = std::get_if<JoinRequest>(&message)) {
    if (generation_ && request->incarnation > worker.admitted)
      generation_->scheduler().Remove(worker.id, request->done);
    worker.join_request = *request;
    worker.step_seconds = request->step_seconds;
    if (request->closed) context_.members.NoteClosed();
    context_.scripts.OnJoinRequest(*request);
    if (generation_ && !context_.members.first_admission_pending())
      stats.RecordSeconds(request->train_seconds, now);
  }
  if (!generation_) return;
  Generation& generation = *generation_;
  const auto* push = std::get_if<Push>(&message);
  const bool recorded = push != nullptr && generation.scheduler().Record(worker.id, *push);
  generation.samples().OnMessage(peer, worker, message, recorded);
  if (recorded) {
    OnPush(worker, *push, now);
  } else if (const auto* report = std::get_if<Report>(&message)) {
    if (generation.scheduler().Find(worker.id) != nullptr || final_barrier() != nullptr)
      context_.stall.NoteActivity();
    worker.timer.Reset();
    stats.Record(worker.id, std::exchange(worker.report, *report), *report, now);
  } else if (const auto* evaluation = std::get_if<Evaluation>(&message)) {
    OnEvaluation(generation, *evaluation);
  }
}

void Coordinator::OnPush(Worker& worker, const Push& push, double now) {
  context_.stall.NoteActivity();
  worker.timer.Reset();
  context_.control.RecordPush(worker.identity, push, now);
  context_.scripts.OnPush(worker, push, generation()->scheduler().size());
  if (push.trained()) {
    worker.step_seconds = push.seconds;
    context_.bootstrap.NoteTraining();
    checkpointer_.set_unsaved(true);
  }
  if (window_controller_ && push.window != 0 &&
      push.window == generation()->scheduler().WindowFor(worker.id, window_controller_->window()))
    window_controller_->Record(worker.id, push, generation()->scheduler().size(), now);
  ratio_advice_.CheckLateness(
      window_controller_ ? window_controller_->settled_window() : context_.job.consistency.window(),
      ratio_controller_ ? ratio_controller_->settled_ratio() : context_.job.compression.ratio);
  if (!ratio_controller_) return;
  ratio_controller_->Record(push, generation()->scheduler().size(), now);
  if (ratio_controller_->max_ratio_too_low()) ratio_advice_.NoteSlowAtMaxRatio();
}

void Coordinator::OnEvaluation(Generation& generation, const Evaluation& evaluation) {
  context_.control.stats().Record(evaluation.scores);
  if (FinalBarrier* barrier = generation.final_barrier();
      barrier != nullptr && evaluation.barrier == barrier->barrier().id)
    barrier->OnEvaluation(evaluation.scores, generation.scheduler().position());
  JobStatus evaluated = status();
  if (evaluation.barrier == 0)
    DescribePosition(generation.scheduler().plan(), std::max<int64_t>(evaluation.position, 0),
                     evaluated);
  context_.outbox.history.push_back({"evaluation", HistoryLine("evaluation", evaluated)});
}

void Coordinator::OnShard(int shard, PeerId peer, const Message& message) {
  const uint64_t generation = context_.bootstrap.run_info().generation;
  ShardRegistry& shards = context_.members.shards();
  if (const auto* state = std::get_if<ShardState>(&message)) {
    if (state->generation != generation) return;
    // A shard's first term in a generation is the generation's own number.
    const bool recovered =
        generation_ && state->term > shards.all()[shard].highest_term && state->term != generation;
    shards.Record(shard, *state);
    if (recovered) context_.control.Event("recovery", context_.job.cluster.DescribeShard(shard));
    if (generation_ && state->copying) generation_->scheduler().RemoveAll();
    if (std::ranges::any_of(state->tables, &TableCounts::refusals) &&
        !std::exchange(warned_of_memory_, true))
      context_.control.Warn(
          "some ids got no row, because a shard was near its limit of memory (tables.memory)");
    checkpointer_.OnShardState(shard, peer, *state);
  } else if (const auto* data = std::get_if<BlockData>(&message)) {
    checkpointer_.OnData(shard, *data);
  } else if (const auto* rows = std::get_if<RowData>(&message)) {
    checkpointer_.OnData(shard, *rows);
  } else if (const auto* row_fetch = std::get_if<RowFetch>(&message)) {
    StatusOr<RowData> read = context_.bootstrap.Read(*row_fetch, shard);
    read.ok() ? context_.outbox.Send(peer, *std::move(read)) : EndJob(read.status());
  } else if (const auto* fetch = std::get_if<Fetch>(&message)) {
    StatusOr<BlockData> read = context_.bootstrap.Read(*fetch);
    if (!read.ok()) return EndJob(read.status());
    if (fetch->tag == generation) context_.outbox.Send(peer, *std::move(read));
  } else if (std::holds_alternative<Wait>(message)) {
    context_.stall.NoteActivity();  // the shard is receiving its weights
  }
}

void Coordinator::AddToUpdate(PeerId peer, Update& update, double now) {
  Worker* worker = context_.members.workers().Find(peer);
  if (!generation_ || worker == nullptr) return;
  context_.scripts.AddToUpdate(*worker, update);
  SamplePolicy& samples = generation_->samples();
  if (window_controller_)
    update.window = samples.scheduler().WindowFor(worker->id, window_controller_->window());
  update.leases = samples.scheduler().Assign(worker->id, update);
  update.position = samples.position();
  update.progress = samples.progress();
  if (ratio_controller_) update.ratio = ratio_controller_->ratio();
  // About once a second, all workers' copies of one update carry the totals.
  const Totals& totals = context_.control.stats().totals();
  if (now >= totals_sent_at_ + 1 && totals.train_seconds > 0) totals_sent_at_ = now;
  if (now == totals_sent_at_) update.totals = totals;
}

void Coordinator::Advance(double now) {
  if (outcome_) return;
  if (!std::exchange(changed_, false) && !(generation_ && generation_->DueAfterPushes())) return;
  if (const Status chosen = ChooseGeneration(now); !chosen.ok()) return EndJob(chosen);
  const RunBootstrap& bootstrap = context_.bootstrap;
  if (bootstrap.run_info().generation == 0) {
    // A stop ends a job that has not begun, unless daemons may still hold the state of a run.
    const bool survivors = bootstrap.heard_of_run() || (bootstrap.output_state().survivors &&
                                                        context_.members.awaits_callers());
    if (context_.control.stopping() && !survivors) EndJob(OkStatus());
    return;
  }
  if (!generation_ && context_.members.shards().all()[0].state.term != 0) StartTraining(now);
  if (generation_) {
    if (const Status advanced = generation_->Advance(now); !advanced.ok()) return EndJob(advanced);
  }
  checkpointer_.AdvanceLeavingShards(generation_ ? &generation_->samples() : nullptr,
                                     context_.control.stopping() || final_barrier() != nullptr,
                                     now);
  PublishMembership(now);
}

// Adopts the generation that callers remember, or starts a new one from a checkpoint or the seed.
// It waits for every shard to call first, because any of them may know of a later generation.
Status Coordinator::ChooseGeneration(double now) {
  RunBootstrap& bootstrap = context_.bootstrap;
  MembershipTracker& members = context_.members;
  if (!members.shards().linked() || !bootstrap.run_info().manifest) return OkStatus();
  for (int shard = 0; bootstrap.has_tables() && shard < context_.job.cluster.shards; ++shard) {
    WEIR_TRY(CheckAnswer({.required = {kTables}}, members.shards().all()[shard].features,
                         context_.job.cluster.DescribeShard(shard)));
  }
  if (bootstrap.heard_of_run()) {
    if (!bootstrap.knows_model()) return OkStatus();
    bootstrap.Adopt();
    members.AwaitCallersAgain();
  } else {
    // A worker that has just called may have the missing weights. Listing it in a new membership
    // makes the shards' earlier `unrecoverable` reports out of date.
    if (bootstrap.run_info().generation != 0) PublishMembership(now);
    if (!NewGenerationDue()) return OkStatus();
    WEIR_ASSIGN(const bool started,
                bootstrap.StartGeneration(std::ranges::max(members.shards().HighestTerms()), now));
    if (!started) return OkStatus();
  }
  generation_.reset();
  checkpointer_.Reset();
  members.BeginGeneration(now);
  return OkStatus();
}

// The first generation is due when all workers are there. A later one is due when a shard can get
// its weights from no worker.
bool Coordinator::NewGenerationDue() const {
  const MembershipTracker& members = context_.members;
  const ClusterSpec& cluster = context_.job.cluster;
  const bool stopping = context_.control.stopping();
  if (context_.bootstrap.run_info().generation == 0) {
    const bool survivors = context_.bootstrap.output_state().survivors && members.awaits_callers();
    return members.workers().size() >= cluster.workers && !survivors && !stopping;
  }
  const auto unrecoverable = [&](const ShardRegistry::Entry& shard) {
    return shard.state.unrecoverable == members.published().version;
  };
  return std::ranges::any_of(members.shards().all(), unrecoverable) &&
         (stopping || members.workers().size() >= cluster.min_workers);
}

void Coordinator::StartTraining(double now) {
  const Generation& generation = generation_.emplace(context_, checkpointer_);
  JobControl& control = context_.control;
  control.Begin(context_.bootstrap, generation.samples().step(), now);
  const RunInfo::Origin origin = context_.bootstrap.run_info().origin;
  checkpointer_.set_unsaved(origin == RunInfo::Origin::kReplicas ||
                            generation.LacksFirstCheckpoint());
  if (origin == RunInfo::Origin::kReplicas)
    return control.Event("recovery", context_.job.cluster.DescribeShard(0));
  context_.scripts.set_state(context_.bootstrap.saved_script_state());
  control.Event(origin == RunInfo::Origin::kSeed ? "start" : "resume");
}

void Coordinator::PublishMembership(double now) {
  const FinalBarrier* last = final_barrier();
  context_.members.Publish(
      generation_ ? generation_->scheduler().participants() : std::vector<Participant>(),
      last != nullptr ? last->barrier() : checkpointer_.barrier(),
      last != nullptr ? last->Evaluator() : 0, now);
}

void Coordinator::Tick(double now) {
  if (outcome_) return;
  changed_ = true;
  context_.members.Tick(now);
  if (generation_) generation_->Tick(now);
  checkpointer_.Tick(now);
  WatchProgress(now);
}

bool Coordinator::underway() const {
  return generation_ && (!generation_->scheduler().empty() || final_barrier() != nullptr);
}

// Records progress, tells everyone what the job waits for, and ends a job that has waited too long.
void Coordinator::WatchProgress(double now) {
  StallTimer& stall = context_.stall;
  const ClusterSpec& cluster = context_.job.cluster;
  last_tick_ = now;
  stall.Tick(now);
  if (generation_ && AllInUserCode(context_, *generation_)) stall.deadline().Postpone();
  if (now >= next_progress_at_) {
    next_progress_at_ = now + kProgressSeconds;
    if (generation_) context_.control.RecordProgress();
    const bool advancing = stall.TakeActivity();
    if (!underway() || stall.seconds() > kLongStepSeconds) {
      const WaitingFor wait = ExplainWait(context_, generation());
      context_.members.Broadcast(Wait{wait.whom, advancing, wait.shards});
    }
  }
  if (stall.seconds() < (underway() ? std::min(kLongStepSeconds, cluster.step_timeout_seconds) : 1))
    return;

  const WaitingFor wait = ExplainWait(context_, generation());
  if (const std::optional<std::string> note = stall.deadline().Note(wait.whom))
    context_.outbox.Tell(*note);
  const Status in_time =
      underway()
          ? stall.deadline().Check(cluster.step_timeout_seconds + cluster.start_timeout_seconds,
                                   wait.whom, "cluster.step_timeout and start_timeout")
          : stall.deadline().Check(cluster.start_timeout_seconds, wait.whom);
  if (in_time.ok()) return;
  if (!context_.members.any_closed() || context_.control.stopping() || final_barrier() != nullptr ||
      !context_.members.shards().serving())
    return EndJob(wait.weights_lost ? WithCause(Cause::kWeightsLost, in_time) : in_time);
  // Stopping gives the scripts that have closed their model, and lets the others resume later.
  context_.outbox.Warn(Reason(in_time));
  Stop(Reason(in_time));
  stall.deadline().Postpone();
}

void Coordinator::Stop(const std::string& reason) {
  context_.control.RequestStop(reason);
  changed_ = true;
}

std::optional<ModelOrder> Coordinator::ModelDue(double now) const {
  return outcome_ || final_barrier() == nullptr ? std::nullopt : final_barrier()->ModelDue(now);
}

void Coordinator::OnModel(const Status& written, double now) {
  Require(final_barrier() != nullptr, "a model is written only when one is due");
  changed_ = true;
  if (const std::optional<Status> outcome =
          generation_.value().final_barrier()->OnModel(written, now))
    EndJob(*outcome);
}

void Coordinator::EndJob(const Status& outcome) {
  if (outcome_) return;
  outcome_ = outcome;
  job_ended_ = true;
}

JobStatus Coordinator::status() const {
  JobStatus status = context_.control.EmptyStatus();
  const std::vector<uint64_t> terms = context_.members.shards().HighestTerms();
  for (const auto& [peer, worker] : context_.members.workers().all()) {
    const bool participates = generation_ && generation_->scheduler().Find(worker.id) != nullptr;
    const char* state = participates                         ? "training"
                        : worker.join_request.closed         ? "closed"
                        : worker.join_request.terms == terms ? "idle"
                                                             : "joining";
    status.workers.push_back(ToWorkerStatus(worker.identity, worker.report, state));
  }
  if (!underway() || context_.stall.seconds() > kLongStepSeconds)
    status.waiting_for = ExplainWait(context_, generation()).whom;
  if (!generation_) return status;
  status.parameters = context_.bootstrap.run_info().manifest.value().parameters();
  status.logged = context_.scripts.logged();
  status.train_loss = status.logged.contains("loss") ? status.logged["loss"] : own_shard_().loss;
  if (ratio_controller_) status.auto_ratio = ratio_controller_->settled_ratio();
  if (window_controller_) status.window = window_controller_->settled_window();
  status.tables =
      context_.members.shards().DescribeTables(context_.bootstrap.run_info().manifest.value());
  status.row_wait_seconds = context_.members.workers().MeanRowWait();
  generation_->samples().Describe(status);
  context_.control.Describe(generation_->scheduler().plan(), last_tick_, status);
  if (!status.tables.empty()) status.push_ratio = status.pull_ratio = std::nullopt;
  DescribeLimit(context_.job, context_.members.shards().LongestStepSeconds(), status);
  return status;
}

JobStatus Coordinator::Summary(const Status& outcome) const {
  const bool complete = final_barrier() != nullptr && final_barrier()->complete();
  JobStatus summary = context_.control.Summary(outcome, complete);
  const std::optional<std::string>& finish = context_.scripts.finish();
  if (outcome.ok() && complete && finish && !finish->empty()) {
    summary.stop_cause = Cause::kScriptFinished;
    summary.stop_reason = *finish;
  }
  return summary;
}

}  // namespace weir
