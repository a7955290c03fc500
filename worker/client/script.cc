#include "worker/client/script.h"

namespace weir {

void Script::Step(ScriptMove move) {
  request_ = Request::kStep;
  if (move.kind == ScriptMove::Kind::kTaken) KeepMove();
  if (move.kind == ScriptMove::Kind::kSkipped) client_.replica().ForgetMove();
  move.staleness = staleness_;
  move.may_lead = may_lead_;
  move_ = std::move(move);
  client_.prefetcher().NoteStep();
}

void Script::Fetch(bool holds_batches) {
  request_ = Request::kBatch;
  holds_batches_ = holds_batches;
  batch_.reset();
}

StatusOr<bool> Script::Advance(double now) {
  if (client_.state() == Client::State::kEnded) return true;
  WEIR_ASSIGN(bool complete, Serve(now));
  // Empty leases come while the job stops, when their pushes show the coordinator which steps are
  // done. A slow worker also gets them between its steps.
  while (!complete && ready() && client_.NextLease().value().count == 0) {
    WEIR_TRY(Push({}, now));
    if (ready() && client_.NextLease().value().count > 0) {
      WEIR_ASSIGN(complete, Serve(now));
    }
  }
  client_.Advance(now);
  if (!complete) return false;
  WEIR_TRY(client_.replica().Refresh());
  if (!step_began_) {
    step_began_ = now;
    staleness_ = client_.Staleness();
    may_lead_ = client_.MayLead();
  }
  return true;
}

StatusOr<bool> Script::Serve(double now) {
  if (request_ == Request::kBatch) return ServeBatch(now);
  if (request_ == Request::kClose) {
    WEIR_TRY(GoIdle(now));
    return false;
  }
  client_.Rejoin();
  const auto may_step = [this] { return ready() && client_.NextLease().value().count > 0; };
  if (move_ && may_step()) {
    // The shorter of the last two steps is reported, so that one pause does not mark it as slow.
    const auto seconds = static_cast<float>(now - step_began_.value_or(now));
    move_->seconds = std::min(seconds, std::exchange(last_seconds_, seconds));
    step_began_.reset();
    WEIR_TRY(Push(std::exchange(move_, std::nullopt).value(), now));
  }
  return !move_ && may_step();
}

StatusOr<bool> Script::ServeBatch(double now) {
  BatchPrefetcher& prefetcher = client_.prefetcher();
  if (!client_.current()) return false;
  if (client_.news().finish) return true;
  if (prefetcher.has_batch()) {
    client_.Rejoin();
    if (!ready() || client_.NextLease().value().count == 0) return false;
    batch_ = prefetcher.Take();
    return true;
  }
  if (!prefetcher.all_assigned()) return false;
  if (holds_batches_ || prefetcher.all_used()) return true;
  WEIR_TRY(GoIdle(now));
  return false;
}

Status Script::Push(const ScriptMove& move, double now) {
  WEIR_TRY(client_.BeginStep(now).status());
  return client_.FinishStep(move, now);
}

// The worker pushes empty steps until the shards have acknowledged all its earlier ones.
Status Script::GoIdle(double now) {
  while (!client_.settled() && ready()) WEIR_TRY(Push({}, now));
  if (client_.settled()) client_.GoIdle(/*closed=*/request_ == Request::kClose);
  step_began_.reset();
  return OkStatus();
}

}  // namespace weir
