#pragma once

#include "planner/options.h"
#include "planner/problem.h"
#include "planner/provenance.h"

namespace weir {

// What `weir plan` knows about a job before it looks at any machine.
struct PlanInputs {
  std::string job_path;
  std::vector<std::string> overrides;
  Job job;
  Problem problem;
  Scheme own_scheme;  // the compression and exchange of the job as written
  Provenance provenance;
  // With --target-loss, the fewest and the most sync steps that the short runs allow.
  std::optional<std::pair<double, double>> steps_range;
};

// Loads the job, its profile and any short runs, and lists the settings to choose from. If a
// built-in job has no matching profile and --profile was not given, it first measures one and saves
// it in the job's output. `problem.machines` is left empty.
StatusOr<PlanInputs> GatherPlanInputs(const std::string& job_path,
                                      const std::vector<std::string>& overrides,
                                      const PlannerOptions& options);

}  // namespace weir
