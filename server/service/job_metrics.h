#pragma once

#include "common/metrics/metrics.h"
#include "common/report/job_status.h"

namespace weir {

// The metrics that only shard 0 has.
std::vector<Metric> JobMetrics(const JobStatus& status);

}  // namespace weir
