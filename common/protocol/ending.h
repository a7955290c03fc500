// Converts between the outcome of a process and the End message that tells its peers.
#pragma once

#include "common/base/cause.h"
#include "common/job/divergence.h"
#include "common/protocol/messages.h"

namespace weir {

// The outcome of a process that got SIGTERM or SIGINT.
inline Status ToldToLeave() {
  return WithCause(Cause::kToldToLeave,
                   absl::CancelledError("told to leave before the job finished"));
}

// The outcome of a shard's process that has learnt of a newer process for the same shard. It must
// write no more files. Released peers recognise this sentence and the next by their words.
inline Status Replaced(int shard) {
  return WithCause(Cause::kReplaced, Failed("another process has the place of shard {}", shard));
}
inline bool IsReplacement(const Status& outcome) { return CauseOf(outcome) == Cause::kReplaced; }

// The reason to refuse a caller whose run id is not the job's.
inline Status OfAnotherRun() {
  return WithCause(Cause::kOtherRun, Invalid("it holds the state of another run"));
}

// An End that carries the reason and the cause of `outcome`.
inline End MakeEnd(End::Kind kind, const Status& outcome) {
  return {kind, Reason(outcome), CauseOf(outcome)};
}

// What a process sends when it goes and the job may continue.
inline End LeaveMessage(const Status& outcome) {
  return MakeEnd(IsDivergence(outcome) ? End::Kind::kDiverged : End::Kind::kLeaving, outcome);
}

// What the coordinator sends when the job ends. Every process then exits with the same reason.
inline End JobEnd(const Status& outcome) {
  return MakeEnd(outcome.ok() ? End::Kind::kFinished : End::Kind::kFailed, outcome);
}

// The failure that an End carries.
inline Status FailureOf(const End& end) {
  return WithCause(end.cause == Cause::kOther ? Cause::kEndedByPeer : end.cause,
                   Failed("{}", end.reason));
}

// The receiver's outcome after an End of kind kFinished, kFailed, kRefused or kUnfit.
inline Status OutcomeOf(const End& end, const std::string& sender, const std::string& receiver) {
  if (end.kind == End::Kind::kFinished) return OkStatus();
  if (end.kind != End::Kind::kRefused && end.kind != End::Kind::kUnfit) return FailureOf(end);
  return WithCause(end.cause, Invalid("{} refused {}: {}", sender, receiver, end.reason));
}

}  // namespace weir
