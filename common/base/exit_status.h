// How a process's outcome reaches the process that started it.
#pragma once

#include "common/base/cause.h"

namespace weir {

// An exit status has no room for a cause. A parent that wants it sets this variable to the number
// of a pipe's descriptor, and the child writes the name of the cause there before it exits.
inline constexpr const char* kCausePipeVariable = "WEIR_CAUSE_PIPE";

// Returns 0 for success, 2 for bad input, 75 for a process that was told to leave, and 1 for any
// other failure.
int ExitStatusOf(const Status& outcome);

// Returns the outcome of a child that exited with this status. It is the inverse of ExitStatusOf.
Status OutcomeOfExit(int exit_status, const std::string& reason, Cause cause = Cause::kOther);

// The child's end of the pipe in kCausePipeVariable. The constructor changes the environment, so
// construct it first in main, before any thread or child process starts.
class CausePipe {
 public:
  CausePipe();

  // Writes the name of a failure's cause. Does nothing for success, or if the parent gave no pipe.
  void Write(const Status& outcome) const;

 private:
  int descriptor_ = -1;
};

}  // namespace weir
