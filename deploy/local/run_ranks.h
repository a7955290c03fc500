#pragma once

#include "common/job/job.h"
#include "common/telemetry/report/job_status.h"
#include "deploy/local/launch.h"
#include "deploy/local/progress.h"

namespace weir {

// Runs such a job under mpirun, and turns a signal into a stop. Returns the summary.
StatusOr<JobStatus> RunRanks(const Job& job, const LaunchOptions& options,
                             ProgressDisplay& display);

}  // namespace weir
