#include "server/control/job_stats.h"

#include <algorithm>

#include "common/base/numbers.h"
#include "common/telemetry/report/bottleneck.h"

namespace weir {

std::string Describe(const Identity& worker) {
  return fmt::format("worker {} on {}{}", worker.name, worker.host,
                     worker.relay.empty() ? "" : " behind relay " + worker.relay);
}

WorkerStatus ToWorkerStatus(const Identity& worker, const Report& report, const char* state) {
  const auto& [name, host, device, metrics_address, relay] = worker;
  return {name,
          host,
          device,
          metrics_address,
          state,
          report.steps,
          report.samples,
          report.bytes_pushed,
          report.bytes_pulled,
          report.seconds.data,
          report.seconds.compute,
          report.seconds.encode,
          report.seconds.wait,
          EnergySources(report),
          relay};
}

void DescribePosition(const Plan& plan, int64_t samples, JobStatus& status) {
  status.samples = samples;
  status.steps = plan.StepAt(samples);
  status.epoch = Real(samples) / Real(plan.samples());
}

void DescribeProgress(const Plan& plan, int64_t samples, JobStatus& status) {
  DescribePosition(plan, samples, status);
  status.total_steps = plan.total_steps();
  status.total_samples = plan.total_samples();
  status.epochs = Real(plan.total_samples()) / Real(plan.samples());
}

void DescribeProgress(const Progress& progress, JobStatus& status) {
  status.steps = progress.whole_steps();
  if (progress.samples == 0) return;
  status.samples = progress.done;
  status.total_samples = progress.end;
  status.epoch = Real(progress.done) / Real(progress.samples);
  status.epochs = Real(progress.end) / Real(progress.samples);
}

void JobStats::Record(const Push& push, double now) {
  if (!push.trained() && !push.skipped) return;
  ++(push.skipped ? skipped_ : taken_);
  if (push.skipped) ++(push.refusal.empty() ? totals_.skipped_steps : totals_.refused_pushes);
  totals_.max_staleness = std::max(totals_.max_staleness, push.staleness);
  staleness_ = std::max(staleness_.value_or(0), push.staleness);
  if (origin_) totals_.train_seconds = now - *origin_;
}

// A worker sends a report as it begins its first step, which starts the clock.
void JobStats::Record(uint64_t worker, const Report& before, const Report& after, double now) {
  energy_.Record(worker, before, after, now, totals_.energy);
  if (!origin_) origin_ = now - totals_.train_seconds;
  totals_.steps += after.steps - before.steps;
  totals_.bytes_pushed += after.bytes_pushed - before.bytes_pushed;
  totals_.bytes_pulled += after.bytes_pulled - before.bytes_pulled;
  for (const auto phase :
       {&TimeSplit::data, &TimeSplit::compute, &TimeSplit::encode, &TimeSplit::wait})
    seconds_.*phase += std::max(after.seconds.*phase - before.seconds.*phase, 0.0);
}

void JobStats::RecordSeconds(double train_seconds, double now) {
  if (!origin_ && train_seconds > totals_.train_seconds) origin_ = now - train_seconds;
}

void JobStats::Describe(JobStatus& status, double now) const {
  constexpr double kShortestPause = 0.5;
  status.train_seconds = totals_.train_seconds;
  if (const double paused = now - origin_.value_or(now) - status.train_seconds;
      paused > kShortestPause)
    status.paused_seconds = paused;
  if (status.train_seconds > 0 && status.samples > 0) {
    status.samples_per_second = Real(status.samples) / status.train_seconds;
    status.seconds_left = Real(std::max<int64_t>(status.total_samples - status.samples, 0)) /
                          status.samples_per_second;
  }
  status.test_loss = scores_.test_loss;
  status.test_accuracy = scores_.test_accuracy;
  status.validation_loss = scores_.validation_loss;
  status.validation_accuracy = scores_.validation_accuracy;
  DescribeEnergy(totals_.energy, status);
  status.skipped_steps = totals_.skipped_steps;
  status.refused_pushes = totals_.refused_pushes;
  status.max_staleness = totals_.max_staleness;
  status.bytes_pushed = totals_.bytes_pushed;
  status.bytes_pulled = totals_.bytes_pulled;
  const double dense_bytes = 4 * Real(status.parameters) * Real(totals_.steps);
  if (dense_bytes > 0 && status.bytes_pushed > 0 && status.bytes_pulled > 0) {
    status.push_ratio = dense_bytes / Real(status.bytes_pushed);
    status.pull_ratio = dense_bytes / Real(status.bytes_pulled);
  }
  status.bottleneck = FindSpeedLimit(status.workers).description;
}

}  // namespace weir
