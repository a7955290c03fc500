// Formats a job's status as text for people.
#pragma once

#include <string>

#include "common/telemetry/report/job_status.h"

namespace weir {

// Returns one line, without a newline, that has the epoch, the loss, the speed, the compression
// ratio in each direction and the time left.
std::string ProgressLine(const JobStatus& status);

// Returns the lines that `weir run` prints at the end.
std::string ResultText(const JobStatus& status);

// Returns the text that `weir status` prints.
std::string StatusText(const JobStatus& status);

}  // namespace weir
