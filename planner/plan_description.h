#pragma once

#include "common/base/json.h"
#include "planner/pricing.h"

namespace weir {

// Returns a plan as `weir plan --json` prints it, with names in place of indices.
Json DescribePlan(const Problem& problem, const PricedPlan& plan);

// Formats a price as "$1.23", or with four decimals if it is below $0.10.
std::string Dollars(double usd);

}  // namespace weir
