#pragma once

#include <cmath>

#include "planner/pricing.h"

namespace weir {

struct Goal {
  double deadline_seconds = HUGE_VAL;
  double budget_usd = HUGE_VAL;
  bool quickest = false;  // rather than cheapest

  bool Allows(const PricedPlan& plan) const {
    return plan.seconds <= deadline_seconds && plan.usd <= budget_usd;
  }
  // Lower is better. The other measure breaks ties.
  double Score(const PricedPlan& plan) const {
    return quickest ? plan.seconds + 1e-3 * plan.usd : plan.usd + 1e-9 * plan.seconds;
  }
};

// The best quotes that meet the goal, best first: at most `count`, and one for each kind of
// machine, spot or not. They are those that trying every choice would find.
std::vector<PricedPlan> Search(const Problem& problem, const Goal& goal, size_t count);

}  // namespace weir
