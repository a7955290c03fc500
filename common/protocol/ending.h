// How the outcome of one process becomes that of its peers.
#pragma once

#include "common/params/block_store.h"
#include "common/protocol/messages.h"

namespace weir {

// The outcome of a process that got SIGTERM or SIGINT.
inline Status ToldToLeave() {
  return absl::CancelledError("told to leave before the job finished");
}

// The outcome of a shard's process that has learnt of another in its place. It writes nothing more.
inline Status Replaced(int shard) {
  return Failed("another process has the place of shard {}", shard);
}
inline bool IsReplacement(const Status& outcome) {
  return Reason(outcome).starts_with("another process has the place");
}

inline Status CheckSkips(int in_a_row, bool scripted) {
  constexpr int kMostSkipsInARow = 10;
  if (in_a_row < kMostSkipsInARow) return OkStatus();
  return Diverged(
      fmt::format("the loss or the gradient was not finite in {} steps in a row", in_a_row),
      scripted);
}

inline constexpr const char* kOfAnotherRun = "it holds the state of another run";

// What a process tells the coordinator as it goes, while the job may go on.
inline End LeaveMessage(const Status& outcome) {
  return {IsDivergence(outcome) ? End::Kind::kDiverged : End::Kind::kLeaving, Reason(outcome)};
}

// The job's end. A failure's reason is passed on as it is, so that every process names the cause.
inline End JobEnd(const Status& outcome) {
  return {outcome.ok() ? End::Kind::kFinished : End::Kind::kFailed, Reason(outcome)};
}

// For an End of kind kFinished, kFailed, kRefused or kUnfit.
inline Status OutcomeOf(const End& end, const std::string& sender, const std::string& receiver) {
  if (end.kind == End::Kind::kFinished) return OkStatus();
  if (end.kind != End::Kind::kRefused && end.kind != End::Kind::kUnfit)
    return Failed("{}", end.reason);
  return Invalid("{} refused {}: {}", sender, receiver, end.reason);
}

}  // namespace weir
