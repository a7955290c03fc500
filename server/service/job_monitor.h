#pragma once

#include "common/job/job.h"
#include "common/telemetry/metrics/metrics_server.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// What shard 0 serves over HTTP of the whole job: metrics, the live report, and the workers as
// Prometheus's targets.
class JobMonitor {
 public:
  // `job` must outlive it.
  explicit JobMonitor(const Job& job) : job_(job) {}

  // The pages keep `status`, and may be made later on any thread.
  void Observe(JobStatus status, double now, std::vector<Metric>& metrics,
               MetricsServer::Pages& pages);

 private:
  const Job& job_;
  std::optional<int64_t> saved_samples_;
  double saved_at_ = 0;
};

}  // namespace weir
