#pragma once

#include "common/telemetry/metrics/metrics.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// The Prometheus metrics of the whole job. Only shard 0 serves them.
std::vector<Metric> JobMetrics(const JobStatus& status);

}  // namespace weir
