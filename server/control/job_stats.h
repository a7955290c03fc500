#pragma once

#include "common/job/plan.h"
#include "common/telemetry/report/job_status.h"
#include "server/control/energy_totals.h"

namespace weir {

// Adds up the workers' pushes and reports into the job's totals, and keeps its latest scores.
class JobStats {
 public:
  explicit JobStats(const Totals& totals = {}) : totals_(totals) {}

  void Record(const Push& push, double now);
  // Adds the difference between two successive reports of one worker.
  void Record(uint64_t worker, const Report& before, const Report& after, double now);
  void Record(const Scores& scores) { scores_ = scores; }
  void Record(const std::optional<LossLevels>& levels) { totals_.loss_levels = levels; }
  void Forget(uint64_t worker) { energy_.Forget(worker); }
  // Takes the training time from a worker's clock, which kept running while no coordinator did.
  void RecordSeconds(double train_seconds, double now);

  // The greatest staleness since the last call, or nothing if there has been no step.
  std::optional<int64_t> TakeStaleness() { return std::exchange(staleness_, std::nullopt); }

  const Totals& totals() const { return totals_; }
  const TimeSplit& seconds() const { return seconds_; }
  // Whether any step was recorded here.
  bool stepped() const { return taken_ + skipped_ > 0; }
  // Whether most of the steps recorded here were not finite, or were refused.
  bool MostlySkipped() const { return skipped_ > taken_; }

  // Fills in the speed, the scores, the traffic, the energy and the bottleneck. `status` must
  // already have the progress, `parameters` and `workers`.
  void Describe(JobStatus& status, double now) const;

 private:
  Totals totals_;
  TimeSplit seconds_;
  std::optional<double> origin_;  // the time at which train_seconds was 0
  std::optional<int64_t> staleness_;
  int64_t taken_ = 0;
  int64_t skipped_ = 0;
  Scores scores_;
  EnergyTotals energy_;
};

// "worker NAME on HOST"
std::string Describe(const Identity& worker);

WorkerStatus ToWorkerStatus(const Identity& worker, const Report& report, const char* state);

// Sets the status's samples, steps and epoch.
void DescribePosition(const Plan& plan, int64_t samples, JobStatus& status);
// These also set the totals of those three, as far as they are known.
void DescribeProgress(const Plan& plan, int64_t samples, JobStatus& status);
void DescribeProgress(const Progress& progress, JobStatus& status);

}  // namespace weir
