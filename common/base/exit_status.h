// How a process's outcome reaches the process that started it.
#pragma once

#include "common/base/cause.h"

namespace weir {

// An exit status has no room for a cause. A parent that wants it sets this variable to the number
// of a pipe's descriptor, and the child writes the name of the cause there before it exits.
inline constexpr const char* kCausePipeVariable = "WEIR_CAUSE_PIPE";

// 0 for success, 2 for bad input, 75 for a process that was told to leave, and otherwise 1.
int ExitStatusOf(const Status& outcome);

// The outcome of a child that exited with this status.
Status OutcomeOfExit(int exit_status, const std::string& reason, Cause cause = Cause::kOther);

// The child's end of that pipe. Make it first in main, before any thread or other child starts.
class CausePipe {
 public:
  CausePipe();

  // Does nothing if the parent gave no pipe.
  void Write(const Status& outcome) const;

 private:
  int descriptor_ = -1;
};

}  // namespace weir
