#pragma once

#include "planner/plan_inputs.h"
#include "planner/pricing.h"

namespace weir {

// Writes the job as the quote has it to --write-job, without its comments.
Status WritePlannedJob(const PlannerOptions& options, const PlanInputs& inputs,
                       const PricedPlan& plan);

}  // namespace weir
