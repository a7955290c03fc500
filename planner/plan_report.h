#pragma once

#include "common/base/json.h"
#include "planner/pricing.h"

namespace weir {

Json Describe(const Problem& problem, const PricedPlan& quote);

// "$1.23", with more digits for less than a dime.
std::string Dollars(double usd);

}  // namespace weir
