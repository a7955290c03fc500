#pragma once

#include "common/job/job.h"
#include "common/telemetry/metrics/metrics_server.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// Makes what shard 0 serves over HTTP about the whole job: the metrics, the live report, and the
// list of workers for Prometheus to scrape.
class JobMonitor {
 public:
  // `job` must outlive it.
  explicit JobMonitor(const Job& job) : job_(job) {}

  // Adds to `metrics` and `pages`. The pages own `status`, and may be rendered later on any thread.
  void Observe(JobStatus status, double now, std::vector<Metric>& metrics,
               MetricsServer::Pages& pages);

 private:
  const Job& job_;
  std::optional<int64_t> saved_samples_;
  double saved_at_ = 0;
};

}  // namespace weir
