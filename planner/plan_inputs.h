#pragma once

#include "planner/options.h"
#include "planner/problem.h"
#include "planner/provenance.h"

namespace weir {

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
