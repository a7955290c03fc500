// Finds the cheapest or the fastest way to run a job.
#pragma once

#include <cmath>

#include "planner/pricing.h"

namespace weir {

// The limits that a plan must keep to, and what to minimise within them.
struct Goal {
  double deadline_seconds = HUGE_VAL;
  double budget_usd = HUGE_VAL;
  bool quickest = false;  // minimise the time instead of the cost

  bool Allows(const PricedPlan& plan) const {
    return plan.seconds <= deadline_seconds && plan.usd <= budget_usd;
  }
  // A lower score is better. Cost breaks ties in time, and time breaks ties in cost.
  double Score(const PricedPlan& plan) const {
    return quickest ? plan.seconds + 1e-3 * plan.usd : plan.usd + 1e-9 * plan.seconds;
  }
};

// Returns at most `count` plans that meet the goal, best first. Each machine type has at most one
// plan on demand and one on spot machines. The scores are those that an exhaustive search would
// find. The result is empty if no plan meets the goal.
std::vector<PricedPlan> Search(const Problem& problem, const Goal& goal, size_t count);

}  // namespace weir
