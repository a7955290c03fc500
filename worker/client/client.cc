#include "worker/client/client.h"

#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"

namespace weir {

Client::Client(const Job& job, Hello hello, Replica replica, StateDir* state_dir)
    : job_(job),
      replica_(std::move(replica)),
      connection_(job, std::move(hello), replica_, outbox_),
      participation_(job),
      stepper_(job, replica_, outbox_),
      push_writer_(job, replica_, connection_, outbox_),
      saved_state_(state_dir, replica_),
      tables_(job, ReadTables(connection_.manifest().metadata).value(), connection_, participation_,
              outbox_) {}

StatusOr<std::unique_ptr<Client>> Client::Create(const Job& job, const Manifest& manifest,
                                                 uint64_t worker_id, const Identity& identity,
                                                 Device& device, StateDir* state_dir,
                                                 std::span<float* const> tensors) {
  WEIR_ASSIGN(Replica replica, Replica::Create(job, manifest, device, tensors));
  if (job.guard) replica.guard().emplace();
  Hello hello = HelloFor(job);
  hello.id = worker_id;
  hello.manifest = manifest;
  hello.identity = identity;
  if (job.cluster.relay) hello.identity.relay = job.cluster.relay->ToString();
  std::unique_ptr<Client> client(new Client(job, std::move(hello), std::move(replica), state_dir));
  if (job.scripted) client->connection_.NameFirstWeights();
  return client;
}

Status Client::BringWeights(std::span<const std::vector<float>> tensors) {
  WEIR_TRY(replica_.Load(tensors));
  connection_.NameFirstWeights();
  return OkStatus();
}

Client::State Client::state() const {
  if (ended_) return State::kEnded;
  if (stepper_.lease()) return State::kStepping;
  const bool evaluates = membership().evaluator == id() && evaluated_ != membership().barrier.id &&
                         connection_.AtFinalBarrier();
  return evaluates || participation_.MayStep() ? State::kReady : State::kWaiting;
}

Status Client::Handle(const Envelope& envelope, double now) {
  Require(!stepper_.lease(), "no message is handled during a step");
  if (ended_) return OkStatus();
  const auto shard = static_cast<int>(envelope.peer);
  if (const auto* end = std::get_if<End>(&envelope.message)) {
    const std::optional<Status> outcome = connection_.OnEnd(shard, *end, now);
    ended_ = outcome.has_value();
    return outcome.value_or(OkStatus());
  }
  if (const auto* run_info = std::get_if<RunInfo>(&envelope.message)) {
    const std::string server = job_.cluster.DescribeShard(shard);
    WEIR_TRY(CheckAnswer(job_.features, run_info->features, server));
    if (!tables_.specs().empty())
      WEIR_TRY(CheckAnswer({.required = {kTables}}, run_info->common_features, server));
  }
  if (const Status handled = Dispatch(envelope, now); !handled.ok())
    return Within("from " + job_.cluster.DescribeShard(shard), handled);
  Advance(now);
  return OkStatus();
}

Status Client::Dispatch(const Envelope& envelope, double now) {
  const auto shard = static_cast<int>(envelope.peer);
  const Message& message = envelope.message;
  Subscription& subscription = connection_.subscription(shard);
  if (const auto* update = std::get_if<Update>(&message))
    return OnUpdate(shard, *update, envelope.arrived, now);
  if (const auto* piece = std::get_if<Piece>(&message)) return subscription.OnPiece(*piece);
  if (const auto* replay = std::get_if<Replay>(&message)) return subscription.OnReplay(*replay);
  if (const auto* data = std::get_if<BlockData>(&message)) return subscription.OnBlockData(*data);
  if (const auto* fetch = std::get_if<Fetch>(&message)) return subscription.OnFetch(*fetch);
  if (const auto* run_info = std::get_if<RunInfo>(&message)) return OnRunInfo(*run_info);
  if (const auto* grant = std::get_if<BatchGrant>(&message)) return prefetcher_.OnGrant(*grant);
  if (const auto* rows = std::get_if<RowReply>(&message)) return tables_.OnReply(*rows);
  if (const auto* fetch = std::get_if<FetchLog>(&message)) {
    subscription.OnFetchLog(*fetch);
  } else if (const auto* test = std::get_if<LinkTest>(&message)) {
    subscription.OnLinkTest(*test, envelope.arrived);
  } else if (const auto* next = std::get_if<Membership>(&message)) {
    OnMembership(*next);
  } else if (const auto* reply = std::get_if<SubscribeReply>(&message)) {
    // A second reply on one link means that the shard has started again from other weights.
    if (subscription.subscribed()) EndParticipation();
    tables_.ForgetRows();
    return subscription.OnSubscribeReply(*reply);
  } else if (const auto* wait = std::get_if<Wait>(&message)) {
    connection_.OnWait(*wait);
  } else if (const auto* lost = std::get_if<Lost>(&message)) {
    OnLost(shard, *lost);
  } else {
    return Failed("a message that a shard may not send");
  }
  return OkStatus();
}

Status Client::OnRunInfo(const RunInfo& run_info) {
  if (run_info.planned_workers < 1)
    return Failed("a plan for {} workers", run_info.planned_workers);
  if (const uint64_t generation = connection_.job_state().generation;
      run_info.generation != generation) {
    if (generation != 0) replica_.ForgetOwnState();  // the job has returned to a checkpoint
    rewound_ = run_info.rewound;
    if (generation != 0 && rewound_) ++rewinds_;
    saved_state_.BeginGeneration(run_info.checkpoint);
  }
  connection_.OnRunInfo(run_info);
  stepper_.set_plan(Plan(job_.training, connection_.manifest().samples, run_info.planned_workers));
  prefetcher_.Reset(run_info.generation);
  return OkStatus();
}

void Client::OnMembership(const Membership& next) {
  const bool new_barrier = next.barrier.id != 0 && next.barrier != membership().barrier;
  connection_.OnMembership(next);
  if (participation_.OnMembership(next, id())) {
    if (new_barrier) saved_state_.SaveAt(next.barrier);
  } else if (participation_.admitted()) {
    EndParticipation();
  }
}

Status Client::OnUpdate(int shard, const Update& update, double arrived, double now) {
  WEIR_ASSIGN(const bool from_coordinator, connection_.OnUpdate(shard, update, arrived, now));
  if (shard == 0 && update.news) OnNews(*update.news);
  if (from_coordinator && update.ratio != 0) WEIR_TRY(stepper_.SetRatio(update.ratio));
  const std::optional<Plan>& plan = stepper_.plan();
  if (update.incarnation != participation_.incarnation() || !plan) return OkStatus();
  return participation_.OnUpdate(shard, update, plan->samples(), replica_);
}

void Client::OnNews(const ScriptNews& news) {
  for (const auto& [name, value] : news.logged) news_.logged[name] = value;
  if (!news.state.empty()) news_.state = news.state;
  if (news.finish) Finish(*news.finish);
}

void Client::Finish(const std::string& reason) {
  if (!news_.finish) news_.finish = reason;
}

void Client::SetClosingNotes(ScriptNotes notes, std::optional<WeightsOffer> offer) {
  if (!notes.empty()) closing_notes_ = std::move(notes);
  offer_ = offer;
}

void Client::OnLost(int shard, const Lost& lost) {
  if (connection_.subscription(shard).subscribed()) EndParticipation();
  connection_.OnLost(shard, lost);
  tables_.ForgetRows();
  if (shard != 0) return;
  // The coordinator forgets all of this with the link, so it has to be sent again.
  last_request_.reset();
  prefetcher_.Reset(0);
  stepper_.report().done = 0;
}

void Client::EndParticipation() {
  participation_ = participation_.Next();
  saved_state_.SaveAt({});
  replica_.DropPushes();
}

void Client::Advance(double now) {
  connection_.Advance(now);
  if (!connection_.has_run_info()) return;
  RequestJoin(now);
  const Barrier& barrier = membership().barrier;
  if (!connection_.AtFinalBarrier() || report().done == barrier.id) return;
  if (!closed_ && !barrier.unsaved) saved_state_.SaveFinal(barrier, slot());
  report().done = barrier.id;
  TellReport();
}

// Sends a JoinRequest whenever its contents have changed. The coordinator admits the worker once
// the request lists every shard's term.
void Client::RequestJoin(double now) {
  const bool ready = connection_.ready();
  if (std::optional<BatchRequest> batches =
          ready ? prefetcher_.TakeRequest(participation_.StepsToPrefetch()) : std::nullopt)
    outbox_.Send(kCoordinator, *std::move(batches));
  if (last_request_ && last_request_->incarnation == participation_.incarnation() &&
      last_request_->terms.empty() != ready && last_request_->idle == idle_ &&
      last_request_->closed == closed_ && last_request_->finish == news_.finish)
    return;
  if (ready) saved_state_.LoadIfDue(connection_);
  JoinRequest request{.incarnation = participation_.incarnation(),
                      .done = participation_.done_before(),
                      .slot = saved_state_.loaded_slot(),
                      .step_seconds = stepper_.last_seconds(),
                      .train_seconds = connection_.TrainSeconds(now),
                      .idle = idle_,
                      .closed = closed_,
                      .finish = news_.finish};
  if (closed_) {
    request.notes = std::exchange(closing_notes_, std::nullopt);
    request.offer = offer_;
  }
  if (ready) {
    for (const Subscription& each : connection_.subscriptions())
      request.terms.push_back(each.version().term);
  }
  last_request_ = request;
  outbox_.Send(kCoordinator, std::move(request));
}

Status Client::Tick(double now) {
  if (ended_) return OkStatus();
  Advance(now);
  return connection_.CheckDeadline(now);
}

StatusOr<Lease> Client::BeginStep(double now) {
  Require(state() == State::kReady, "a step begins only when it is allowed");
  evaluating_ = !participation_.MayStep();
  if (evaluating_) {
    evaluated_ = membership().barrier.id;
    stepper_.Begin({.evaluate = true}, Measures().staleness, now);
  } else {
    WEIR_TRY(replica_.Refresh());
    if (std::optional<ChangeGuard>& guard = replica_.guard(); guard && report().steps == 0)
      guard->set_job_untrained(connection_.job_state().position == 0 && progress().steps == 0);
    saved_state_.BeforeStep(participation_.step(), slot());
    stepper_.Begin(participation_.TakeLease(), Staleness(), now);
  }
  return stepper_.lease().value();
}

void Client::TellScores(const Scores& scores) {
  outbox_.Send(kCoordinator,
               Evaluation{stepper_.lease().value().begin, scores, evaluating_ ? evaluated_ : 0});
}

Status Client::FinishStep(const double* loss, double now) {
  if (evaluating_) {
    stepper_.Cancel();
    TellReport();
    return OkStatus();
  }
  const bool has_work = stepper_.lease().value().count > 0;
  // Empty leases come before the last checkpoint, whose totals should include every step.
  if (!has_work && report().steps != connection_.job_state().report.steps) TellReport();
  WEIR_ASSIGN(Stepper::Result result, stepper_.Finish(loss, now, BeginPush(has_work)));
  return Send(std::move(result), has_work, now);
}

Status Client::FinishStep(const ScriptMove& move, double now) {
  const bool taken = move.kind == ScriptMove::Kind::kTaken;
  const EarlyParts early = BeginPush(taken);
  if (taken) push_writer_.SendRows(move.rows, stepper_.lease().value().share);
  WEIR_ASSIGN(Stepper::Result result,
              stepper_.Finish(move, /*leads=*/move.may_lead && slot() == 0, early));
  return Send(std::move(result), move.kind != ScriptMove::Kind::kNone, now);
}

// A built-in job's step is counted for its present workers, so that it rises by one in each round.
int64_t Client::JobStep() const {
  if (job_.scripted) return progress().whole_steps() + UncountedSteps();
  const auto workers = static_cast<int>(std::max<size_t>(membership().participants.size(), 1));
  return Plan(job_.training, connection_.manifest().samples, workers)
      .StepAt(stepper_.lease().value().begin);
}

EarlyParts Client::BeginPush(bool has_work) {
  const int64_t job_step = job_.compression.turns && has_work ? JobStep() : 0;
  if (has_work) replica_.store().turns().Advance(job_step, job_step);
  return push_writer_.Begin({.incarnation = participation_.incarnation(),
                             .step = participation_.step() + 1,
                             .ratio = stepper_.ratio(),
                             .job_step = job_step});
}

bool Client::FollowsWindow() const {
  return job_.consistency.adapts() &&
         std::ranges::all_of(connection_.subscriptions(), [](const Subscription& each) {
           return each.supports(kAdaptiveWindow);
         });
}

Status Client::Send(Stepper::Result result, bool has_work, double now) {
  participation_.NotePush(has_work);
  if (FollowsWindow()) {
    const double waited = report().seconds.wait;
    result.push.window = participation_.AdoptWindow();
    result.push.waited = static_cast<float>(waited - std::exchange(waited_at_push_, waited));
  }
  push_writer_.Finish(std::move(result.push), result.deltas);
  WEIR_TRY(stepper_.CheckSkips());
  Advance(now);
  return OkStatus();
}

float Client::NextShare() const {
  const std::optional<Lease> next = NextLease();
  return next && next->count > 0 ? next->share : stepper_.last_share();
}

// The incarnation ends even if it has not been admitted, because its admission may be on the way.
void Client::GoIdle(bool closed) {
  if (closed && !closed_ && report().steps > 0) TellReport();
  closed_ = closed_ || closed;
  if (!std::exchange(idle_, true)) EndParticipation();
}

void Client::Leave(const Status& outcome) {
  if (!std::exchange(ended_, true) && connection_.has_run_info()) {
    TellReport();
    const int64_t done =
        participation_.admitted() ? participation_.Acked() : participation_.done_before();
    outbox_.Send(kCoordinator, JoinRequest{.incarnation = participation_.incarnation() + 1,
                                           .done = done,
                                           .idle = true,
                                           .closed = closed_,
                                           .finish = news_.finish});
  }
  stepper_.Cancel();
  for (int shard = 0; shard < job_.cluster.shards; ++shard)
    outbox_.Send(shard, LeaveMessage(outcome));
}

std::vector<Outbox::Note> Client::TakeNotes() {
  for (std::string& warning : saved_state_.TakeWarnings()) outbox_.Warn(std::move(warning));
  return std::exchange(outbox_.notes, {});
}

}  // namespace weir
