// Finds what limits a job's speed, from where its workers' time has gone.
#pragma once

#include "common/telemetry/report/job_status.h"

namespace weir {

struct SpeedLimit {
  std::string description;                 // the status's `bottleneck`; empty before the first step
  std::optional<std::string> slow_worker;  // the name of a worker that delays the others
};

// Workers that have taken no step, or have left the job, do not count.
SpeedLimit FindSpeedLimit(std::vector<WorkerStatus> workers);

}  // namespace weir
