#pragma once

#include "common/base/json.h"
#include "planner/pricing.h"

namespace weir {

Json DescribePlan(const Problem& problem, const PricedPlan& plan);

// "$1.23", with more digits for less than a dime.
std::string Dollars(double usd);

}  // namespace weir
