// Finds what limits a job's speed, from where its workers' time has gone.
#pragma once

#include "common/job/job.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

struct SpeedLimit {
  std::string description;                 // the status's `bottleneck`; empty before the first step
  std::optional<std::string> slow_worker;  // the name of a worker that delays the others
};

// Workers that have taken no step, or have left the job, do not count.
SpeedLimit FindSpeedLimit(std::vector<WorkerStatus> workers);

// Sets the status's `limit` and `advice` from its workers. `shard_seconds` is the longest time that
// a shard needs for the pushes and the update of one step, or 0 if that is not known.
void DescribeLimit(const Job& job, double shard_seconds, JobStatus& status);

}  // namespace weir
