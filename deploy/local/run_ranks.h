#pragma once

#include "common/job/job.h"
#include "common/telemetry/report/job_status.h"
#include "deploy/local/launch.h"
#include "deploy/local/progress.h"

namespace weir {

// Runs a job without servers under mpirun on this machine, and returns its summary. A signal to
// this process stops the job at a checkpoint. Failed ranks are not restarted.
StatusOr<JobStatus> RunRanks(const Job& job, const LaunchOptions& options,
                             ProgressDisplay& display);

}  // namespace weir
