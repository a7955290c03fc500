#pragma once

#include <cmath>
#include <map>

#include "common/protocol/messages.h"
#include "common/telemetry/report/job_status.h"

namespace weir {

// Adds up the workers' energy. All workers of a machine read the same counters, so each counter
// is taken from one of them, and from another once that one has gone.
class EnergyTotals {
 public:
  void Record(uint64_t worker, const Report& before, const Report& after, double now,
              std::optional<Energy>& total);
  void Forget(uint64_t worker);

 private:
  struct CounterReader {
    uint64_t worker = 0;
    bool gone = true;
    double until = -HUGE_VAL;  // the counter has been added up to this time
  };

  // Whether to count what the worker reports of this counter for the time since `began`.
  bool Counts(uint64_t counter, uint64_t worker, double began, double now);

  std::map<uint64_t, CounterReader> readers_;  // by counter
};

// Names the report's counters: "RAPL", "NVML", "RAPL and NVML" or "not available".
std::string EnergySources(const Report& report);

// Fills in the status's energy. `status.workers` must already be set.
void DescribeEnergy(const std::optional<Energy>& energy, JobStatus& status);

}  // namespace weir
