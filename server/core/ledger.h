#pragma once

#include <vector>

#include "common/job/plan.h"
#include "common/metrics/metrics.h"
#include "common/protocol/messages.h"
#include "common/report/job_status.h"

namespace weir {

// What a shard has heard about the job's progress. Reports and evaluations reach only shard 0.
class Ledger {
 public:
  Ledger(const Job& job, const Manifest& manifest, size_t workers);

  void Introduce(size_t slot, const Identity& identity);
  const std::string& name(size_t slot) const { return workers_[slot].status.name; }

  void Record(size_t slot, const Push& push, double now);
  void Record(size_t slot, const Report& report, double now);
  void Record(const Evaluation& evaluation) { evaluation_ = evaluation; }

  // The slots that have not yet reported that they are done.
  std::vector<size_t> Unfinished() const;

  // Fills in the progress, the scores, the traffic and the workers.
  void Describe(JobStatus& status) const;
  // The same, with the progress of the moment when the last evaluated weights were current.
  void DescribeEvaluation(JobStatus& status) const;
  TrainingMeasures Measures() const;

 private:
  struct Worker {
    WorkerStatus status;
    int64_t steps_at_report = 0;
    bool done = false;
  };

  std::string Bottleneck() const;

  Plan plan_;
  int64_t parameters_;
  std::vector<Worker> workers_;
  std::optional<double> started_;  // a worker reports as it begins its first step
  double last_push_ = 0;
  int64_t pushes_ = 0;
  int64_t samples_ = 0;
  int64_t staleness_ = 0;
  int64_t max_staleness_ = 0;
  double faded_loss_ = 0;  // sums over samples, in which older steps count less
  double faded_samples_ = 0;
  std::optional<Evaluation> evaluation_;
};

WorkerStatus ToWorkerStatus(const Identity& identity);

}  // namespace weir
