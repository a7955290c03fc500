#pragma once

#include "common/base/status.h"

namespace weir {

// The process's exit status for an outcome, and the outcome of a child that exited so.
int ExitStatusOf(const Status& outcome);
Status OutcomeOfExit(int exit_status, const std::string& reason);

}  // namespace weir
