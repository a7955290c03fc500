#pragma once

#include "planner/plan_inputs.h"
#include "planner/pricing.h"

namespace weir {

// Writes a copy of the job with the plan's settings to `options.write_job`. The copy loses the
// original's comments and has its own output folder. It refuses to overwrite the job file or an
// input that `options` names.
Status WritePlannedJob(const PlannerOptions& options, const PlanInputs& inputs,
                       const PricedPlan& plan);

}  // namespace weir
