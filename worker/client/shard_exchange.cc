#include "worker/client/shard_exchange.h"

#include "common/base/log.h"
#include "common/protocol/ending.h"

namespace weir {
namespace {

using State = Client::State;

constexpr double kTickSeconds = 0.05;
constexpr double kReportSeconds = 0.4;  // shorter than the lowest allowed cluster.step_timeout
// A worker that leaves waits this long for its last pushes to be acknowledged.
constexpr double kSettleSeconds = 2;
// A look-up keeps other messages waiting for at most this long, and at most this many of them.
constexpr double kQuietLookUpSeconds = 2;
constexpr size_t kMostDeferred = 4096;

}  // namespace

StatusOr<std::optional<Lease>> ShardExchange::BeginStep() {
  WEIR_TRY(Await([this] { return client_.state() != State::kWaiting; }));
  if (client_.state() == State::kEnded) return std::nullopt;
  NoteStep();
  return client_.BeginStep(Now());
}

void ShardExchange::NoteStep() {
  phase_timer_.BeginSteps();
  ReportIfDue();  // at this point the bytes sent and received cover the same steps
}

Status ShardExchange::Await(const std::function<StatusOr<bool>()>& advance) {
  for (double wait = 0;; wait = kTickSeconds) {
    // Messages that have already arrived are applied even if the step is allowed, which gives newer
    // weights without waiting. The limit of two ticks lets a worker step even if updates arrive
    // faster than it applies them.
    WEIR_ASSIGN(bool received, Receive(wait));
    for (const double end = Now() + 2 * kTickSeconds; received && Now() < end;) {
      WEIR_ASSIGN(received, Receive(0));
    }
    Stopwatch watch;
    const StatusOr<bool> done = advance();
    Flush();
    Spend(Activity::kCompress, watch.Lap());
    if (!done.ok()) return done.status();
    if (client_.state() == State::kEnded)
      Observe().IgnoreError();  // a request to leave no longer matters
    if (*done) return OkStatus();
  }
}

StatusOr<bool> ShardExchange::Receive(double wait) {
  if (client_.state() == State::kEnded) return false;
  Stopwatch watch;
  if (Now() >= next_tick_) {
    next_tick_ = Now() + kTickSeconds;
    WEIR_TRY(client_.Tick(Now()));
    WEIR_TRY(Observe());
  }
  Flush();
  const double coded_before = transport_.coding_seconds();
  std::optional<Envelope> envelope;
  if (deferred_.empty()) {
    envelope = transport_.Receive(wait);
  } else {
    envelope = std::move(deferred_.front());
    deferred_.pop_front();
  }
  // Waiting for the transport's own coding is not the fault of the link.
  const double waited = watch.Lap();
  const double coding = std::min(waited, transport_.coding_seconds() - coded_before);
  phase_timer_.Spend(Activity::kWait, waited - coding, client_.report(), coding);
  if (coding > 0) Spend(Activity::kApply, coding);
  if (!envelope) return false;
  const Traffic traffic = transport_.traffic();
  client_.report().bytes_pushed = traffic.sent;
  client_.report().bytes_pulled = traffic.received;
  WEIR_TRY(client_.Handle(*envelope, Now()));
  Flush();
  Spend(Activity::kApply, watch.Lap());
  return true;
}

StatusOr<bool> ShardExchange::TryLookUp(const IdsAndRows& wanted) {
  TableClient& tables = client_.tables();
  WEIR_ASSIGN(bool found, tables.TryRead(wanted));
  if (found || !tables.linked()) return found;
  Flush();
  const double began = Now();
  while (!found && Now() < began + kQuietLookUpSeconds && deferred_.size() < kMostDeferred) {
    std::optional<Envelope> envelope = transport_.Receive(kTickSeconds);
    if (!envelope) continue;
    const Message& message = envelope->message;
    if (const auto* reply = std::get_if<RowReply>(&message)) {
      WEIR_TRY(tables.OnReply(*reply));
      WEIR_ASSIGN(found, tables.TryRead(wanted));
      Flush();
      continue;
    }
    const bool interrupts = EndsLink(message) || std::holds_alternative<SubscribeReply>(message) ||
                            std::holds_alternative<RunInfo>(message);
    deferred_.push_back(*std::move(envelope));
    if (interrupts) break;
  }
  const double waited = Now() - began;
  ++client_.report().row_waits;
  client_.report().row_wait_seconds += waited;
  Spend(Activity::kWait, waited);
  return found;
}

Status ShardExchange::FinishStep(const double* loss) {
  Stopwatch watch;
  WEIR_TRY(client_.FinishStep(loss, Now()));
  Flush();
  const double computing = loss != nullptr ? client_.replica().stats().sums.queued_seconds : 0;
  const double compressing = watch.Lap() - computing;
  phase_timer_.Spend(Activity::kCompute, computing, client_.report(), compressing);
  Spend(Activity::kCompress, compressing);
  return Observe();
}

Status ShardExchange::StillWorking() {
  ReportIfDue();
  return Observe();
}

void ShardExchange::ReportScores(const Scores& scores) {
  client_.TellScores(scores);
  Flush();
}

Status ShardExchange::Close(const Status& outcome) {
  if (outcome.ok() && client_.slot() == 0) client_.replica().WarnIfMostlyHeldBack(job_.compression);
  observer_ = nullptr;
  const auto unsettled = [this] {
    return client_.state() != State::kStepping && client_.state() != State::kEnded &&
           !client_.settled();
  };
  for (const double end = Now() + kSettleSeconds;
       absl::IsCancelled(outcome) && unsettled() && Now() < end;) {
    if (!Receive(kTickSeconds).ok()) break;
  }
  client_.Leave(outcome);
  Flush();
  return outcome;
}

Status ShardExchange::Observe() {
  for (const Outbox::Note& note : client_.TakeNotes())
    LogLine(note.warning ? LogLevel::kWarning : LogLevel::kInfo, note.text);
  return !observer_ || observer_(client_, client_.Measures()) ? OkStatus() : ToldToLeave();
}

void ShardExchange::ReportIfDue() {
  const double now = Now();
  if (now < next_report_) return;
  client_.TellReport();
  Flush();
  next_report_ = now + kReportSeconds;
}

void ShardExchange::Flush() {
  for (Envelope& envelope : client_.TakeOutbox()) transport_.Send(std::move(envelope));
}

}  // namespace weir
