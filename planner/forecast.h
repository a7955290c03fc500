#pragma once

#include "planner/plan_inputs.h"
#include "planner/step_model.h"

namespace weir {

// The predicted length and speed of a job.
struct Forecast {
  double steps = 0;
  StepTime step;
  double train_seconds = 0;  // from the first step to the last, with evaluations and no failures
};

// Predicts the time of the job as it is written, which is what `weir plan` does without a catalog.
// It assumes that each worker and each shard has its own machine, like the profiled one. It adds
// its assumptions to `inputs.provenance`.
StatusOr<Forecast> ForecastJob(const PlannerOptions& options, PlanInputs& inputs);

}  // namespace weir
