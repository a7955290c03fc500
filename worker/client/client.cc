#include "worker/client/client.h"

#include <algorithm>
#include <cmath>

#include "common/protocol/ending.h"

namespace weir {

StatusOr<Client> Client::Create(const Job& job, const Manifest& manifest, uint64_t worker_id,
                                const Identity& identity, Device& device) {
  WEIR_ASSIGN(Replica replica, Replica::Create(job, manifest, device));
  Client client(job, std::move(replica));
  client.hello_ = {.worker_id = worker_id, .settings = AgreedSettings(job), .identity = identity};
  client.samples_per_epoch_ = manifest.samples;
  client.shards_.resize(job.cluster.shards);
  Hello hello = client.hello_;
  hello.manifest = manifest;
  client.Tell(std::move(hello));
  return client;
}

Client::State Client::state() const {
  if (ended_) return State::kEnded;
  if (current_) return State::kStepping;
  if (!std::ranges::all_of(shards_, &ShardView::welcomed)) return State::kJoining;
  if (std::ranges::all_of(shards_, &ShardView::final) && mending_.empty()) return State::kFinal;
  for (int shard = 0; shard < std::ssize(shards_); ++shard) {
    if (std::cmp_greater_equal(replica_.Unacknowledged(shard), job_->consistency.window()))
      return State::kWaiting;
  }
  const bool allowed = job_->consistency.Allows(measures_.steps + 1, Clock());
  return allowed && !leases_.empty() ? State::kReady : State::kWaiting;
}

int64_t Client::Clock() const { return std::ranges::min(shards_, {}, &ShardView::clock).clock; }

Lease Client::BeginStep() {
  Require(state() == State::kReady, "a step begins only when it is allowed");
  measures_.staleness = std::max<int64_t>(measures_.steps - Clock(), 0);
  current_ = leases_.front();
  leases_.pop_front();
  return *current_;
}

std::optional<Lease> Client::NextLease() const {
  return leases_.empty() ? std::nullopt : std::optional(leases_.front());
}

int64_t Client::position() const { return current_ ? current_->begin : plan_->total_samples(); }

Status Client::FinishStep(const double* loss) {
  Require(current_.has_value(), "a step finishes after it begins");
  const Lease lease = *std::exchange(current_, std::nullopt);
  Push push{.step = measures_.steps + 1, .samples = lease.count, .staleness = measures_.staleness};
  std::vector<Payload> payloads;
  if (lease.count == 0) {
    payloads = replica_.ReleaseNothing();
  } else {
    const double rate = plan_->RateAt(lease.begin);
    WEIR_ASSIGN(payloads, replica_.Release(loss, lease.share, rate));
    const StepSums& sums = replica_.stats().sums;
    push.loss = static_cast<float>(sums.loss / static_cast<double>(lease.count));
    if (!std::isfinite(push.loss)) {
      return Diverged(fmt::format("the loss is {} at step {}",
                                  std::isnan(push.loss) ? "NaN" : "infinite", push.step));
    }
    if (!sums.finite()) return Diverged("the gradient is not finite");
    MendMismatches();
    if (job_->training.optimizer.placement == Placement::kShard) {
      push.share = lease.share;
      push.rate = static_cast<float>(rate);
    }
    measures_.loss = push.loss;
  }
  ++measures_.steps;
  measures_.samples += lease.count;
  for (PeerId shard = 0; shard < shards_.size(); ++shard) {
    push.term = shards_[shard].version.term;
    push.payload = std::move(payloads[shard]);
    outbox_.push_back({shard, push});
  }
  GoIdleIfOutOfSamples();
  return OkStatus();
}

void Client::MendMismatches() {
  for (const auto& [shard, block] : replica_.TakeMismatches()) {
    if (!mending_.insert(block).second) continue;
    ++checksum_mismatches_;
    outbox_.push_back({static_cast<PeerId>(shard), Resend{block}});
  }
}

void Client::GoIdleIfOutOfSamples() {
  if (idle_ || !last_grant_ || !leases_.empty() || state() == State::kJoining) return;
  idle_ = true;
  for (PeerId shard = 0; shard < shards_.size(); ++shard) outbox_.push_back({shard, Idle{}});
}

Status Client::Handle(const Envelope& envelope) {
  Require(!current_, "no message is handled during a step");
  if (ended_) return OkStatus();
  const auto sender = [&] { return job_->cluster.DescribeShard(envelope.peer); };
  if (const auto* end = std::get_if<End>(&envelope.message)) {
    if (end->kind == End::Kind::kFinished && state() != State::kFinal) {
      return Failed("{} ended the job before this worker had finished", sender());
    }
    ended_ = true;
    return OutcomeOf(*end, sender(), name());
  }
  if (const auto* lost = std::get_if<Lost>(&envelope.message)) {
    return Failed("lost {}: {}", sender(), lost->reason);
  }
  if (const Status handled = Dispatch(static_cast<int>(envelope.peer), envelope.message);
      !handled.ok()) {
    return Within(sender() + " broke the protocol", handled);
  }
  GoIdleIfOutOfSamples();
  return OkStatus();
}

Status Client::Dispatch(int shard, const Message& message) {
  if (!shards_[shard].welcomed) {
    if (const auto* welcome = std::get_if<Welcome>(&message)) return OnWelcome(shard, *welcome);
  } else if (const auto* update = std::get_if<Update>(&message)) {
    return OnUpdate(shard, *update);
  } else if (const auto* data = std::get_if<BlockData>(&message)) {
    return OnBlockData(shard, *data);
  }
  return Failed("it sent a message out of turn");
}

Status Client::OnWelcome(int shard, const Welcome& welcome) {
  const std::vector<uint64_t>& roster = welcome.roster.workers;
  slot_ = std::ranges::find(roster, hello_.worker_id) - roster.begin();
  if (slot_ == roster.size() || welcome.planned_workers < 1) return Failed("its roster is wrong");
  if (plan_ && welcome.run_id != run_id_) return Failed("it serves another run than the others");
  run_id_ = welcome.run_id;
  plan_.emplace(job_->training, samples_per_epoch_, welcome.planned_workers);
  shards_[shard] = {.welcomed = true, .version = {.term = welcome.term}};
  // Only now, so that a shard which comes and goes before the start disturbs no worker.
  for (int other = 1; shard == 0 && other < std::ssize(shards_); ++other) {
    hello_.shard = other;
    outbox_.push_back({static_cast<PeerId>(other), hello_});
  }
  return Accept(welcome.grant);
}

Status Client::OnUpdate(int shard, const Update& update) {
  ShardView& view = shards_[shard];
  if (update.version != Version{view.version.term, view.version.number + 1}) {
    return Failed("update {} came after {}", update.version.number, view.version.number);
  }
  WEIR_TRY(replica_.Apply(shard, update.payload, AdvanceOf(update.acks, slot_)));
  view.version = update.version;
  view.clock = update.clock;
  view.final = update.final;

  for (const Checksum& checksum : update.checksums) WEIR_TRY(replica_.StartCheck(shard, checksum));
  if (update.final) WEIR_TRY(replica_.FinishChecks());
  MendMismatches();
  view.unreported_bytes += BacklogBytes(update.payload);
  if (view.unreported_bytes >= kAppliedNoticeBytes) {
    view.unreported_bytes = 0;
    outbox_.push_back({static_cast<PeerId>(shard), Applied{view.version.number}});
  }
  return Accept(update.grant);
}

Status Client::OnBlockData(int shard, const BlockData& data) {
  if (data.version != shards_[shard].version || mending_.erase(data.block) == 0) {
    return Failed("it sent block {} out of turn", data.block);
  }
  return replica_.Replace(shard, data);
}

Status Client::Accept(const Grant& grant) {
  for (const Lease& lease : grant.leases) {
    if (lease.begin < 0 || lease.count < 0 || lease.count > job_->training.batch_size ||
        lease.begin % samples_per_epoch_ + lease.count > samples_per_epoch_ ||
        std::ssize(leases_) > job_->consistency.window()) {
      return Failed("it leased {} samples from position {}", lease.count, lease.begin);
    }
    leases_.push_back(lease);
  }
  last_grant_ = last_grant_ || grant.last;
  return OkStatus();
}

void Client::Leave(const Status& failure) {
  ended_ = true;
  current_.reset();
  const size_t greeted = shards_[0].welcomed ? shards_.size() : 1;
  for (PeerId shard = 0; shard < greeted; ++shard)
    outbox_.push_back({shard, EndFor(failure, name())});
}

TrainingMeasures Client::Measures() const {
  TrainingMeasures measures = measures_;
  measures.release = replica_.stats();
  return measures;
}

}  // namespace weir
