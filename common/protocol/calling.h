#pragma once

#include <cmath>

#include "common/base/cause.h"
#include "common/base/text.h"
#include "common/base/time.h"
#include "common/job/job.h"

namespace weir {

// Limits the attempts to open a link to a shard to four a second.
class ReconnectTimer {
 public:
  bool linked() const { return linked_; }
  void Lose() { linked_ = false; }

  // Returns whether to send Hello now. If so, the link counts as open until Lose is called.
  bool Due(double now) {
    if (linked_ || now < next_) return false;
    next_ = now + kPauseSeconds;
    return linked_ = true;
  }

 private:
  static constexpr double kPauseSeconds = 0.25;
  bool linked_ = false;
  double next_ = 0;
};

// Times a wait for missing peers. Note returns a line for the log every ten seconds, and Check
// fails once the limit has passed.
class PeerDeadline {
 public:
  void Reset() {
    timer_.Reset();
    next_note_ = kFirstNoteSeconds;
    uncounted_ = waited_ = 0;
  }
  // Makes the wait so far not count towards the deadline.
  void Postpone() { uncounted_ = waited_; }

  // Call several times a second while waiting.
  double Advance(double now) { return waited_ = timer_.Advance(now); }

  Status Check(double limit, const std::string& whom,
               const char* keys = "cluster.start_timeout") const {
    if (waited_ - uncounted_ < limit) return OkStatus();
    return WithCause(Cause::kTimedOut, Failed("gave up after waiting {} for {} ({})",
                                              HumanSeconds(limit), whom, keys));
  }

  std::optional<std::string> Note(const std::string& whom) {
    if (waited_ < next_note_) return std::nullopt;
    next_note_ = waited_ + kNoteSeconds;
    return fmt::format("waiting for {} ({} so far)", whom, HumanSeconds(std::floor(waited_)));
  }

 private:
  static constexpr double kFirstNoteSeconds = 1;
  static constexpr double kNoteSeconds = 10;
  WaitTimer timer_;
  double waited_ = 0;
  double uncounted_ = 0;
  double next_note_ = kFirstNoteSeconds;
};

}  // namespace weir
