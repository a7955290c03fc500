// How the outcome of one process becomes that of its peers.
#pragma once

#include "common/protocol/messages.h"

namespace weir {

// The outcome of a process that got SIGTERM or SIGINT.
inline Status ToldToLeave() {
  return absl::CancelledError("told to leave before the job finished");
}

// What `sender` tells its peers. A failure's reason is passed on as it is, so that every process
// names the first cause.
inline End EndFor(const Status& outcome, const std::string& sender) {
  if (outcome.ok()) return {End::Kind::kFinished, ""};
  if (absl::IsAborted(outcome)) return {End::Kind::kFailed, Reason(outcome)};
  return {End::Kind::kFailed, fmt::format("{} left: {}", sender, Reason(outcome))};
}

inline Status OutcomeOf(const End& end, const std::string& sender, const std::string& receiver) {
  if (end.kind == End::Kind::kFinished) return OkStatus();
  if (end.kind == End::Kind::kFailed) return Failed("{}", end.reason);
  return Invalid("{} refused {}: {}", sender, receiver, end.reason);
}

}  // namespace weir
