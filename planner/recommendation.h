#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "planner/plan_inputs.h"
#include "planner/search.h"

namespace weir {

// The baseline that a plan is compared with: the job as written, with every machine on demand, on
// the machine type that runs it fastest.
struct NaivePlan {
  // Its mode and scheme are the job's own, so their indices do not refer to the caller's Problem.
  PricedPlan plan;
  Json description;  // from Describe
};

// The answer of `weir plan --catalog`.
struct Recommendation {
  // The best plans, best first. If no plan meets the goal, these are the plans that come nearest.
  // It is never empty.
  std::vector<PricedPlan> plans;
  std::string reason;              // why no plan meets the goal; empty if one does
  std::optional<NaivePlan> naive;  // empty if no machine can run the job as written
  std::vector<std::string> notes;  // which machines were left out, and why

  bool meets_goal() const { return reason.empty(); }
};

// Searches the catalog for the best plans. It moves the catalog's machines into `inputs.problem`,
// to which the plans' indices refer, and adds the first plan's sources to `inputs.provenance`.
// Missing the goal is not a failure. It fails only if no machine can run the job at all.
StatusOr<Recommendation> Recommend(const PlannerOptions& options, const Goal& goal, Catalog catalog,
                                   PlanInputs& inputs);

}  // namespace weir
