#pragma once

#include "common/protocol/calling.h"

namespace weir {

// Measures for how long the job has made no progress. The coordinator's deadlines count from there.
class StallTimer {
 public:
  void NoteActivity() {
    deadline_.Reset();
    seconds_ = 0;
    was_active_ = true;
  }
  // Call several times a second.
  void Tick(double now) { seconds_ = deadline_.Advance(now); }

  double seconds() const { return seconds_; }
  // Whether there was any activity since the last call.
  bool TakeActivity() { return std::exchange(was_active_, false); }
  PeerDeadline& deadline() { return deadline_; }

 private:
  PeerDeadline deadline_;
  double seconds_ = 0;
  bool was_active_ = false;
};

}  // namespace weir
