// What a client does with a seat.
#include <algorithm>
#include <cmath>

#include "common/protocol/ending.h"
#include "worker/client/client.h"

namespace weir {

Client::State Client::state() const {
  if (ended_) return State::kEnded;
  if (current_) return State::kStepping;
  const Membership& membership = recovery_state_.membership;
  const bool evaluates =
      membership.evaluator == hello_.id && evaluated_ != membership.barrier.id && AtFinalBarrier();
  return evaluates || MayStep() ? State::kReady : State::kWaiting;
}

bool Client::MayStep() const {
  if (!participating_ || leases_.empty() ||
      !std::ranges::all_of(paces_, [](const Pace& pace) { return pace.clock.has_value(); }))
    return false;
  return step_ - Acked() < job_.consistency.window() && job_.consistency.Allows(step_ + 1, Clock());
}

int64_t Client::Acked() const { return std::ranges::min(paces_, {}, &Pace::acked).acked; }
int64_t Client::Clock() const {
  return std::ranges::min(paces_, {}, &Pace::clock).clock.value_or(0);
}

bool Client::settled() const {
  return !participating_ || std::ranges::all_of(paces_, [&](const Pace& pace) {
    return !pace.clock || pace.acked >= last_with_samples_;
  });
}

StatusOr<Lease> Client::BeginStep(double now) {
  Require(state() == State::kReady, "a step begins only when it is allowed");
  step_began_ = now;
  evaluating_ = !MayStep();
  if (evaluating_) {
    evaluated_ = recovery_state_.membership.barrier.id;
    return current_.emplace(Lease{.evaluate = true});
  }
  WEIR_TRY(replica_.Refresh());
  saved_slot_.reset();
  if (to_save_.id != 0 && step_ >= to_save_.step) {
    if (state_dir_ != nullptr) state_dir_->Save(to_save_, slot_, replica_);
    to_save_ = {};
  }
  staleness_ = Staleness();
  current_ = leases_.front();
  leases_.pop_front();
  return *current_;
}

std::optional<Lease> Client::NextLease() const {
  return leases_.empty() ? std::nullopt : std::optional(leases_.front());
}

void Client::TellScores(const Scores& scores) {
  outbox_.push_back(
      {kCoordinator, Evaluation{current_.value().begin, scores, evaluating_ ? evaluated_ : 0}});
}

Status Client::FinishStep(const double* loss, double now) {
  const Lease lease = std::exchange(current_, std::nullopt).value();
  if (evaluating_) {
    TellReport();
    return OkStatus();
  }
  Push push{.incarnation = incarnation_, .step = step_ + 1, .staleness = staleness_};
  std::vector<Payload> payloads;
  if (lease.count == 0) {
    if (report_.steps != recovery_state_.report.steps)
      TellReport();  // a last checkpoint may be near
    payloads = replica_.CompressNothing();
  } else {
    WEIR_TRY(Compress(lease, loss, push, payloads));
    push.seconds = step_seconds_ = static_cast<float>(now - step_began_);
    last_with_samples_ = push.step;
  }
  return Send(std::move(push), std::move(payloads), now);
}

float Client::NextShare() const {
  return !leases_.empty() && leases_[0].count > 0 ? leases_[0].share : share_;
}

Status Client::FinishStep(const Move& move, double now) {
  const Lease lease = std::exchange(current_, std::nullopt).value();
  Push push{.incarnation = incarnation_, .step = step_ + 1, .used = move.used};
  if (move.kind != Move::Kind::kNone) {
    push.staleness = staleness_ = move.staleness;
    push.seconds = step_seconds_ = move.seconds;
    last_with_samples_ = push.step;
  }
  if (move.kind == Move::Kind::kSkipped)
    NoteSkip(push, "skipped a step: a gradient or a buffer is not finite");
  if (move.kind != Move::Kind::kTaken)
    return Send(std::move(push), replica_.CompressNothing(), now);
  WEIR_ASSIGN(std::vector<Payload> payloads, replica_.CompressMove(lease.share, slot_ == 0));
  skips_in_a_row_ = 0;
  push.share = share_ = lease.share;
  for (const Lease& batch : move.used) push.samples += batch.count;
  ++report_.steps;
  report_.samples += push.samples;
  return Send(std::move(push), std::move(payloads), now);
}

// The ticket goes even if no seat has come yet, since one may be on its way.
void Client::GoIdle(bool closed) {
  if (closed && !closed_ && report_.steps > 0) TellReport();
  closed_ = closed_ || closed;
  if (!std::exchange(idle_, true)) EndParticipation();
}

void Client::NoteSkip(Push& push, const std::string& warning) {
  push.skipped = true;
  ++skipped_steps_;
  if (skips_in_a_row_++ == 0) notes_.warnings.push_back(warning);
}

float Client::Overhead() {
  const TimeSplit& now = report_.seconds;
  const TimeSplit then = std::exchange(seconds_at_push_, now);
  const double own = now.data + now.compute - then.data - then.compute;
  return static_cast<float>((now.encode + now.wait - then.encode - then.wait) /
                            std::max(own, 1e-6));
}

Status Client::Send(Push push, std::vector<Payload> payloads, double now) {
  ++step_;
  push.ratio = ratio_;
  if (ratio_ != 0) push.overhead = Overhead();
  // The other shards must know of every seat that this step depends on before they fold it.
  const bool forward = std::exchange(forwarded_, recovery_state_.membership.version) !=
                       recovery_state_.membership.version;
  for (PeerId shard = 0; shard < payloads.size(); ++shard) {
    if (forward && shard != 0) outbox_.push_back({shard, recovery_state_.membership});
    push.payload = std::move(payloads[shard]);
    outbox_.push_back({shard, push});
    push.seconds = push.overhead = 0;
    push.used.clear();
  }
  WEIR_TRY(CheckSkips(skips_in_a_row_, job_.scripted));
  Advance(now);
  return OkStatus();
}

Status Client::Compress(const Lease& lease, const double* loss, Push& push,
                        std::vector<Payload>& payloads) {
  const double rate = plan_.value().RateAt(lease.begin);
  WEIR_ASSIGN(payloads, replica_.Compress(loss, lease.share, rate));
  const StepSums& sums = replica_.stats().sums;
  if (!sums.finite()) {
    NoteSkip(push,
             fmt::format("skipped the {} samples from position {}: their {} is not finite",
                         lease.count, lease.begin, std::isfinite(sums.loss) ? "gradient" : "loss"));
    return OkStatus();
  }
  skips_in_a_row_ = 0;
  loss_ = sums.loss / static_cast<double>(lease.count);
  push.samples = lease.count;
  push.loss = static_cast<float>(std::clamp(*loss_, -1e38, 1e38));
  if (job_.training.optimizer.placement == Placement::kShard) {
    push.share = lease.share;
    push.rate = static_cast<float>(rate);
  }
  ++report_.steps;
  report_.samples += lease.count;
  return OkStatus();
}

}  // namespace weir
