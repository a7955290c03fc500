#include "worker/client/client.h"

#include <algorithm>

#include "common/protocol/ending.h"
#include "common/protocol/negotiation.h"

namespace weir {

Client::Client(const Job& job, Replica replica, StateDir* state_dir)
    : job_(job), replica_(std::move(replica)), state_dir_(state_dir), paces_(job.cluster.shards) {
  for (int shard = 0; shard < job.cluster.shards; ++shard)
    subscriptions_.emplace_back(shard, replica_, outbox_);
}

StatusOr<std::unique_ptr<Client>> Client::Create(const Job& job, const Manifest& manifest,
                                                 uint64_t worker_id, const Identity& identity,
                                                 Device& device, StateDir* state_dir,
                                                 std::span<float* const> tensors) {
  WEIR_ASSIGN(Replica replica, Replica::Create(job, manifest, device, tensors));
  std::unique_ptr<Client> client(new Client(job, std::move(replica), state_dir));
  client->hello_ = {
      .id = worker_id, .settings = AgreedSettings(job), .manifest = manifest, .identity = identity};
  if (job.scripted) std::ranges::for_each(client->subscriptions_, &Subscription::NameFirstWeights);
  return client;
}

Status Client::BringWeights(std::span<const std::vector<float>> tensors) {
  WEIR_TRY(replica_.Load(tensors));
  std::ranges::for_each(subscriptions_, &Subscription::NameFirstWeights);
  return OkStatus();
}

Hello Client::MakeHello(int shard) const {
  Hello hello{.run_id = hello_.run_id,
              .id = hello_.id,
              .settings = hello_.settings,
              .identity = hello_.identity,
              .features = job_.features};
  if (shard != 0) return hello;
  hello.manifest = hello_.manifest;
  hello.recovery_state = recovery_state_;
  return hello;
}

bool Client::current() const { return std::ranges::all_of(subscriptions_, &Subscription::current); }

Status Client::Handle(const Envelope& envelope, double now) {
  Require(!current_, "no message is handled during a step");
  if (ended_) return OkStatus();
  const auto shard = static_cast<int>(envelope.peer);
  if (const auto* end = std::get_if<End>(&envelope.message)) return OnEnd(shard, *end);
  if (const auto* run_info = std::get_if<RunInfo>(&envelope.message))
    WEIR_TRY(CheckAnswer(job_.features, run_info->features, job_.cluster.DescribeShard(shard)));
  if (const Status handled = Dispatch(shard, envelope.message, now); !handled.ok())
    return Within("from " + job_.cluster.DescribeShard(shard), handled);
  Advance(now);
  return OkStatus();
}

Status Client::OnEnd(int shard, const End& end) {
  // With a replica to lose, it outwaits a shard that was restarted with the wrong job.
  const bool retries = end.kind == End::Kind::kRefused && hello_.run_id != 0;
  if (retries && std::exchange(refusal_, end.reason) != end.reason)
    notes_.warnings.push_back(fmt::format("{} refuses this worker, which keeps calling: {}",
                                          job_.cluster.DescribeShard(shard), end.reason));
  if (retries || end.kind == End::Kind::kBusy || end.kind == End::Kind::kLeaving) {
    outbox_.push_back({static_cast<PeerId>(shard), Lost{"it has left"}});
    return OkStatus();
  }
  ended_ = true;
  return OutcomeOf(end, job_.cluster.DescribeShard(shard), "worker " + hello_.identity.name);
}

Status Client::Dispatch(int shard, const Message& message, double now) {
  Subscription& subscription = subscriptions_[shard];
  if (const auto* update = std::get_if<Update>(&message)) return OnUpdate(shard, *update, now);
  if (const auto* replay = std::get_if<Replay>(&message)) return subscription.OnReplay(*replay);
  if (const auto* data = std::get_if<BlockData>(&message)) return subscription.OnBlockData(*data);
  if (const auto* fetch = std::get_if<Fetch>(&message)) return subscription.OnFetch(*fetch);
  if (const auto* run_info = std::get_if<RunInfo>(&message)) return OnRunInfo(*run_info);
  if (const auto* batches = std::get_if<BatchGrant>(&message)) return prefetcher_.OnGrant(*batches);
  if (const auto* fetch = std::get_if<FetchLog>(&message)) {
    subscription.OnFetchLog(*fetch);
  } else if (const auto* membership = std::get_if<Membership>(&message)) {
    OnMembership(*membership);
  } else if (const auto* subscribe_reply = std::get_if<SubscribeReply>(&message)) {
    if (subscription.subscribed()) EndParticipation();
    subscription.OnSubscribeReply(*subscribe_reply);
  } else if (const auto* wait = std::get_if<Wait>(&message)) {
    coordinator_waits_for_ = wait->whom;
    if (wait->advancing) deadline_.Reset();
    if (hello_.run_id != 0) deadline_.Postpone();  // the coordinator has a deadline, and the cause
  } else if (const auto* lost = std::get_if<Lost>(&message)) {
    if (subscription.subscribed()) {
      notes_.news.push_back(
          fmt::format("lost {}: {}", job_.cluster.DescribeShard(shard), lost->reason));
      EndParticipation();
    }
    subscription.OnLost();
    if (shard != 0) return OkStatus();
    has_run_info_ = false;
    told_.reset();
    prefetcher_.Reset(0);
    report_.done = 0;
    coordinator_waits_for_.clear();
  } else {
    return Failed("a message that a shard may not send");
  }
  return OkStatus();
}

Status Client::OnRunInfo(const RunInfo& run_info) {
  if (run_info.planned_workers < 1)
    return Failed("a plan for {} workers", run_info.planned_workers);
  if (run_info.generation != recovery_state_.generation) {
    if (recovery_state_.generation != 0) replica_.ForgetOwnState();  // the job has gone back
    recovery_state_ = {.generation = run_info.generation,
                       .membership = recovery_state_.membership,
                       .report = recovery_state_.report};
    resume_from_ = run_info.checkpoint;
    saved_slot_.reset();
    to_save_ = {};
  }
  hello_.run_id = run_info.run_id;
  plan_.emplace(job_.training, hello_.manifest.value().samples, run_info.planned_workers);
  has_run_info_ = true;
  prefetcher_.Reset(run_info.generation);
  return OkStatus();
}

void Client::OnMembership(const Membership& membership) {
  const bool new_barrier = membership.barrier != recovery_state_.membership.barrier;
  recovery_state_.membership = membership;
  const auto participant =
      std::ranges::find_if(membership.participants, [&](const Participant& each) {
        return each.worker == hello_.id && each.incarnation == incarnation_;
      });
  if (participant == membership.participants.end()) {
    if (participating_) EndParticipation();
    return;
  }
  if (!std::exchange(participating_, true)) last_with_samples_ = step_ = participant->first - 1;
  slot_ = participant - membership.participants.begin();
  if (new_barrier && membership.barrier.id != 0) to_save_ = membership.barrier;
}

Status Client::OnUpdate(int shard, const Update& update, double now) {
  WEIR_TRY(subscriptions_[shard].OnUpdate(update));
  if (update.incarnation != 0) coordinator_waits_for_.clear();
  if (shard == 0 && subscriptions_[0].version().generation == recovery_state_.generation) {
    recovery_state_.position = std::max(recovery_state_.position, update.position);
    if (update.progress) recovery_state_.progress = *update.progress;
    if (update.ratio != 0) WEIR_TRY(replica_.store().SetRatio(ratio_ = update.ratio));
    if (update.totals) recovery_state_.totals = *update.totals, totals_time_ = now;
  }
  if (update.incarnation != incarnation_ || !plan_) return OkStatus();
  Pace& pace = paces_[shard];
  if (pace.clock) WEIR_TRY(replica_.Acknowledge(shard, update.acked - pace.acked));
  pace = {update.clock, update.acked};
  const int64_t samples = plan_.value().samples();
  for (const Lease& lease : update.leases) {
    if (lease.begin < 0 || lease.count < 0 || lease.count > job_.training.batch_size ||
        lease.begin % samples + lease.count > samples ||
        std::ssize(leases_) > job_.consistency.window()) {
      return Failed("a lease of {} samples from position {}", lease.count, lease.begin);
    }
    leases_.push_back(lease);
  }
  return OkStatus();
}

void Client::EndParticipation() {
  done_ = participating_ ? Acked() : 0;
  ++incarnation_;
  participating_ = false;
  leases_.clear();
  to_save_ = {};
  paces_.assign(paces_.size(), {});
  replica_.DropPushes();
}

void Client::Advance(double now) {
  // The other shards are called only once shard 0 has named the run, so that one which comes and
  // goes before the start disturbs no worker.
  for (int shard = 0; shard < (hello_.run_id != 0 ? job_.cluster.shards : 1); ++shard)
    subscriptions_[shard].Call([&] { return MakeHello(shard); }, now);
  for (const auto& [shard, block] : replica_.TakeMismatches()) {
    if (!subscriptions_[shard].Mend(block)) continue;
    notes_.warnings.push_back(
        fmt::format("a block of the replica did not match its checksum and is fetched again ({} so "
                    "far); this machine's memory may be faulty",
                    ++checksum_mismatches_));
  }
  if (!has_run_info_) return;
  RequestJoin(now);
  const Barrier& barrier = recovery_state_.membership.barrier;
  if (!AtFinalBarrier() || report_.done == barrier.id) return;
  if (state_dir_ != nullptr && !closed_ && !barrier.unsaved)
    state_dir_->Save(barrier, saved_slot_.value_or(slot_), replica_);
  report_.done = barrier.id;
  TellReport();
}

void Client::RequestJoin(double now) {
  const auto in_generation = [&](const Subscription& each) {
    return each.version().generation == recovery_state_.generation;
  };
  const bool ready = current() && std::ranges::all_of(subscriptions_, in_generation);
  if (std::optional<BatchRequest> request = ready ? prefetcher_.TakeRequest() : std::nullopt)
    outbox_.push_back({kCoordinator, *std::move(request)});
  if (told_ && told_->incarnation == incarnation_ && told_->terms.empty() != ready &&
      told_->idle == idle_ && told_->closed == closed_)
    return;
  if (ready && resume_from_ != 0 && state_dir_ != nullptr) {
    saved_slot_ = state_dir_->Load(loaded_ = resume_from_, replica_);
    // The saved lookahead fits the weights only if they are still the checkpoint's.
    const auto untrained = [](const Subscription& each) { return each.version().number == 1; };
    if (saved_slot_ && std::ranges::all_of(subscriptions_, untrained)) replica_.TrustLocalWeights();
  }
  if (ready) resume_from_ = 0;
  JoinRequest join_request{.incarnation = incarnation_,
                           .done = done_,
                           .slot = saved_slot_,
                           .step_seconds = step_seconds_,
                           .idle = idle_,
                           .closed = closed_};
  if (recovery_state_.totals.train_seconds > 0)
    join_request.train_seconds = recovery_state_.totals.train_seconds + now - totals_time_;
  for (size_t shard = 0; ready && shard < subscriptions_.size(); ++shard)
    join_request.terms.push_back(subscriptions_[shard].version().term);
  outbox_.push_back({kCoordinator, *(told_ = join_request)});
}

bool Client::AtFinalBarrier() const {
  const Barrier& barrier = recovery_state_.membership.barrier;
  return has_run_info_ && barrier.final &&
         std::ranges::all_of(subscriptions_, [&](const Subscription& each) {
           return each.current() && each.whole() && each.final_barrier() == barrier.id;
         });
}

std::string Client::Unreached() const {
  std::vector<std::string> names;
  for (int shard = 0; shard < (has_run_info_ ? job_.cluster.shards : 1); ++shard) {
    if (!subscriptions_[shard].subscribed()) names.push_back(job_.cluster.DescribeShard(shard));
  }
  return Join(names);
}

// With every shard at hand, the coordinator keeps the time.
Status Client::Tick(double now) {
  if (ended_) return OkStatus();
  Advance(now);
  const std::string unreached = Unreached();
  std::string whom = coordinator_waits_for_.empty() ? unreached : coordinator_waits_for_;
  if (has_run_info_ && !unreached.empty() && !whom.starts_with(unreached))
    whom = fmt::format("{}, while the job waits for {}", unreached, whom);
  if (whom.empty()) deadline_.Reset();
  deadline_.Advance(now);
  if (const std::optional<std::string> note = deadline_.Note(whom)) notes_.news.push_back(*note);
  if (unreached.empty()) deadline_.Postpone(), refusal_.clear();
  if (!refusal_.empty()) whom += ", which refuses it: " + refusal_;
  return deadline_.Check(job_.cluster.start_timeout_seconds, whom);
}

void Client::TellReport() { outbox_.push_back({kCoordinator, recovery_state_.report = report_}); }

void Client::Leave(const Status& cause) {
  if (!std::exchange(ended_, true) && has_run_info_) {
    TellReport();
    outbox_.push_back({kCoordinator, JoinRequest{.incarnation = incarnation_ + 1,
                                                 .done = participating_ ? Acked() : done_,
                                                 .idle = true,
                                                 .closed = closed_}});
  }
  current_.reset();
  for (PeerId shard = 0; shard < subscriptions_.size(); ++shard)
    outbox_.push_back({shard, LeaveMessage(cause)});
}

Client::Notes Client::TakeNotes() {
  if (state_dir_ != nullptr)
    std::ranges::move(state_dir_->TakeWarnings(), std::back_inserter(notes_.warnings));
  return std::exchange(notes_, {});
}

TrainingMeasures Client::Measures() const {
  return {report_.steps,        report_.samples,  loss_,      report_.bytes_pushed,
          report_.bytes_pulled, replica_.stats(), staleness_, report_.seconds};
}

}  // namespace weir
