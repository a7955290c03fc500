#include "server/service/job_monitor.h"

#include "common/telemetry/report/run_report.h"
#include "server/service/job_metrics.h"

namespace weir {
namespace {

// Lists the workers in the format of Prometheus's HTTP service discovery.
std::string Targets(const JobStatus& status) {
  Json groups = Json::array();
  for (const WorkerStatus& worker : status.workers) {
    if (!Address::Parse(worker.metrics_address).ok()) continue;
    groups.push_back({{"targets", Json::array({worker.metrics_address})},
                      {"labels", {{"role", "worker"}, {"worker", worker.name}}}});
  }
  return Dump(groups);
}

}  // namespace

void JobMonitor::Observe(JobStatus status, double now, std::vector<Metric>& metrics,
                         MetricsServer::Pages& pages) {
  if (std::exchange(saved_samples_, status.checkpoint_samples) != status.checkpoint_samples ||
      status.parameters == 0 || saved_at_ == 0)
    saved_at_ = now;
  std::ranges::copy(JobMetrics(status), std::back_inserter(metrics));
  metrics.push_back(
      {"weir_planned_workers", "cluster.workers.", static_cast<double>(job_.cluster.workers)});
  metrics.push_back({"weir_checkpoint_age_seconds",
                     "Since the last checkpoint, or since this process began to train.",
                     now - saved_at_});
  if (job_.checkpoint.every_steps == 0)
    metrics.push_back(
        {"weir_checkpoint_interval_seconds", "checkpoint.every.", job_.checkpoint.every_seconds});

  const auto kept = std::make_shared<const JobStatus>(std::move(status));
  pages["/targets"] = {"application/json", [kept] { return Targets(*kept); }};
  // Until the job starts, the history on disk may belong to an earlier run.
  pages["/report.html"] = pages["/"] = {
      "text/html; charset=utf-8", [kept, output = job_.output] {
        return ReportPage(
            {kept->parameters > 0 ? ReadRun(output, *kept) : RunRecord{kept->name, *kept}},
            /*live=*/true);
      }};
}

}  // namespace weir
