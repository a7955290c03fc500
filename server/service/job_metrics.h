#pragma once

#include "common/telemetry/metrics/metrics.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// The metrics that only shard 0 has.
std::vector<Metric> JobMetrics(const JobStatus& status);

}  // namespace weir
