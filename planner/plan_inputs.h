#pragma once

#include "planner/options.h"
#include "planner/problem.h"

namespace weir {

// Where a plan's figures come from, in words.
struct Provenance {
  std::vector<std::string> measured;
  std::vector<std::string> data_sheets;
  std::vector<std::string> assumed;
  std::vector<std::string> extrapolated;
};

struct PlanInputs {
  std::string job_path;
  std::vector<std::string> overrides;
  Job job;
  Problem problem;
  Scheme own_scheme;  // the job's
  Provenance provenance;
};

// Measures a profile first if the job has none that fits. The problem has no machines yet.
StatusOr<PlanInputs> GatherPlanInputs(const std::string& job_path,
                                      const std::vector<std::string>& overrides,
                                      const PlannerOptions& options);

}  // namespace weir
