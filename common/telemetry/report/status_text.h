// A job's status for people.
#pragma once

#include <string>

#include "common/telemetry/report/job_status.h"

namespace weir {

// One line, without a newline: epoch, loss, speed, ratio each way, time left.
std::string ProgressLine(const JobStatus& status);

// The few lines with which `weir run` ends.
std::string ResultText(const JobStatus& status);

// What `weir status` prints.
std::string StatusText(const JobStatus& status);

}  // namespace weir
