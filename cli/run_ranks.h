#pragma once

#include "cli/commands.h"
#include "common/job/job.h"
#include "common/telemetry/report/job_status.h"
#include "deploy/local/progress.h"

namespace weir {

// Fails as bad input unless this machine can run a job without servers.
Status CheckMpi();

// Runs such a job under mpirun, and turns a signal into a stop. Returns the summary.
StatusOr<JobStatus> RunRanks(const Job& job, const Arguments& arguments, ProgressDisplay& display);

}  // namespace weir
