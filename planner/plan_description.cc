#include "planner/plan_description.h"

namespace weir {

std::string Dollars(double usd) {
  return usd < 0.1 ? fmt::format("${:.4f}", usd) : fmt::format("${:.2f}", usd);
}

Json DescribePlan(const Problem& problem, const PricedPlan& plan) {
  const Choice& choice = plan.choice;
  const CompressionSpec& compression = problem.schemes[choice.scheme].cost.compression;
  Json json = {{"machine", problem.machines[choice.machine].name},
               {"machines", plan.machines},
               {"spot", choice.spot},
               {"workers", choice.workers},
               {"batch_size", std::llround(problem.work[choice.workers].batch)},
               {"exchange", NameOf(problem.schemes[choice.scheme].exchange)},
               {"servers", choice.shards},
               {"mode", NameOf(problem.modes[choice.mode].mode)},
               {"compression", CompressionName(compression)},
               {"steps", std::llround(plan.steps)},
               {"step_seconds", plan.step.seconds},
               {"seconds", plan.seconds},
               {"usd", plan.usd},
               {"traffic_usd", plan.traffic_usd},
               {"expected_interruptions", plan.interruptions},
               {"bottleneck", NameOf(plan.step.bottleneck)}};
  if (compression.type == CompressionType::kThreshold) json["ratio"] = compression.ratio;
  if (problem.modes[choice.mode].automatic) json["staleness"] = "auto";
  if (problem.market.regions > 1) json["relays"] = plan.relays;
  if (choice.server) json["server_machine"] = problem.machines[*choice.server].name;
  return json;
}

}  // namespace weir
