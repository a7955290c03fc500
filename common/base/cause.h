// Why a process or a job ended, as a value that code can test. The sentence that goes with a
// failure is for people, and may be reworded at any time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/names.h"
#include "common/base/status.h"

namespace weir {

// The names travel between processes and stand in summary.json, so they never change. A reader
// takes a name that it does not know as kOther.
enum class Cause : uint8_t {
  kOther,
  kCompleted,       // the job used all its samples
  kEarlyStopping,   // the validation score stopped improving
  kStopped,         // the job was asked to stop, and ended at a checkpoint
  kToldToLeave,     // the process got SIGTERM or SIGINT
  kDiverged,        // a loss, gradient or weight is not finite, or is far too large
  kTimedOut,        // a deadline passed
  kWeightsLost,     // a deadline passed, and no worker or checkpoint has a shard's weights
  kReplaced,        // a newer process runs this shard
  kShardTaken,      // an older process still runs this shard
  kOtherRun,        // the caller holds the state of another run
  kMissingFeature,  // a peer lacks a protocol feature that the job needs
  kEndedByPeer,     // a peer ended this process with a failure that has no other cause
  kServerError,     // a server answered a call with an error
  kSlowWorker,      // a worker held the job up for too long
  kSamplesUnused,   // the job ends before every sample was used
  kScriptFinished,  // a script called finish()
  kSlowLink,        // a worker's link cannot carry the job's updates
  kOutOfReach,      // no plan can meet the goal of `weir plan`
};
constexpr auto Names(Cause) {
  return NameList("other", "completed", "early_stopping", "stopped", "told_to_leave", "diverged",
                  "timed_out", "weights_lost", "replaced", "shard_taken", "other_run",
                  "missing_feature", "ended_by_peer", "server_error", "slow_worker",
                  "samples_unused", "script_finished", "slow_link", "out_of_reach");
}

// Returns the same failure with this cause. An OK status stays as it is.
Status WithCause(Cause cause, Status failure);

// Returns kOther for a status that was given no cause.
Cause CauseOf(const Status& status);

// Reads a cause from a peer's message or a file. Weir 0.1 wrote no name, only the `sentence`. This
// is the one function that may derive a cause from a sentence.
Cause ReadCause(const std::optional<std::string>& name, const std::string& sentence);

}  // namespace weir
