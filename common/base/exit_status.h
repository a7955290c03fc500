// How a process's outcome reaches the process that started it.
#pragma once

#include "common/base/cause.h"

namespace weir {

// An exit status has no room for a cause. A parent that wants it sets this variable. A child that
// fails then writes one more line to its standard error: the prefix, and the name of the cause.
inline constexpr const char* kReportCauseVariable = "WEIR_REPORT_CAUSE";
inline constexpr std::string_view kCausePrefix = "weir-cause: ";

// Returns 0 for success, 2 for bad input, 75 for a process that was told to leave, and 1 for any
// other failure.
int ExitStatusOf(const Status& outcome);

// Returns the outcome of a child that exited with this status. It is the inverse of ExitStatusOf.
Status OutcomeOfExit(int exit_status, const std::string& reason, Cause cause = Cause::kOther);

// Writes that line for a child. The constructor removes kReportCauseVariable from the environment,
// so construct it first in main, before any thread or child process starts.
class CauseReporter {
 public:
  CauseReporter();

  // Does nothing for success, or if the parent has not asked for the cause.
  void Write(const Status& outcome) const;

 private:
  bool wanted_;
};

}  // namespace weir
