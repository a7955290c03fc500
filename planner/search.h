#pragma once

#include <cmath>

#include "planner/pricing.h"

namespace weir {

struct Goal {
  double deadline_seconds = HUGE_VAL;
  double budget_usd = HUGE_VAL;
  bool quickest = false;  // rather than cheapest

  bool Allows(const PricedPlan& quote) const {
    return quote.seconds <= deadline_seconds && quote.usd <= budget_usd;
  }
  // Lower is better. The other measure breaks ties.
  double Score(const PricedPlan& quote) const {
    return quickest ? quote.seconds + 1e-3 * quote.usd : quote.usd + 1e-9 * quote.seconds;
  }
};

// The best quotes that meet the goal, best first: at most `count`, and one for each kind of
// machine, spot or not. They are those that trying every choice would find.
std::vector<PricedPlan> Search(const Problem& problem, const Goal& goal, size_t count);

}  // namespace weir
