#pragma once

#include "common/telemetry/report/job_status.h"
#include "server/control/energy_totals.h"
#include "server/coordinator/worker_registry.h"

namespace weir {

// The job's totals and scores, as the coordinator reports them.
class JobStats {
 public:
  explicit JobStats(const Totals& totals = {}) : totals_(totals) {}

  void Record(const Push& push, double now);
  void Record(uint64_t worker, const Report& before, const Report& after, double now);
  void Record(const Scores& scores) { scores_ = scores; }
  void Forget(uint64_t worker) { energy_.Forget(worker); }
  // A worker's count of the job's seconds includes the time for which there was no coordinator.
  void RecordSeconds(double train_seconds, double now);

  // The greatest since the last call, if there has been a step.
  std::optional<int64_t> TakeStaleness() { return std::exchange(staleness_, std::nullopt); }

  const Totals& totals() const { return totals_; }
  const TimeSplit& seconds() const { return seconds_; }
  // Most of the steps that this process has heard of were not finite.
  bool MostlySkipped() const { return skipped_ > taken_; }

  // Fills in the speed, the scores, the traffic, the energy and the bottleneck. Needs the progress,
  // `parameters` and `workers`.
  void Describe(JobStatus& status, double now) const;

 private:
  Totals totals_;
  TimeSplit seconds_;
  std::optional<double> origin_;  // when train_seconds was 0
  std::optional<int64_t> staleness_;
  int64_t taken_ = 0;
  int64_t skipped_ = 0;
  Scores scores_;
  EnergyTotals energy_;
};

WorkerStatus ToWorkerStatus(const WorkerRegistry::Worker& worker, const char* state);

// Sets the samples, steps and epoch.
void DescribePosition(const Plan& plan, int64_t samples, JobStatus& status);
// Those and their totals, as far as they are known.
void DescribeProgress(const Plan& plan, int64_t samples, JobStatus& status);
void DescribeProgress(const Progress& progress, JobStatus& status);

// Turns a status into the summary. `stop` is why a job that is not complete was stopped.
void DescribeEnd(const Status& outcome, bool complete, bool out_of_patience,
                 const std::string& stop, JobStatus& summary);

}  // namespace weir
