#include "planner/plan_report.h"

namespace weir {

std::string Dollars(double usd) {
  return usd < 0.1 ? fmt::format("${:.4f}", usd) : fmt::format("${:.2f}", usd);
}

Json Describe(const Problem& problem, const PricedPlan& quote) {
  const Choice& choice = quote.choice;
  const CompressionSpec& compression = problem.schemes[choice.scheme].cost.compression;
  Json json = {{"machine", problem.machines[choice.machine].name},
               {"machines", quote.machines},
               {"spot", choice.spot},
               {"workers", choice.workers},
               {"batch_size", std::llround(problem.work[choice.workers].batch)},
               {"exchange", NameOf(problem.schemes[choice.scheme].exchange)},
               {"servers", choice.shards},
               {"mode", NameOf(problem.modes[choice.mode].mode)},
               {"compression", CompressionName(compression)},
               {"steps", std::llround(quote.steps)},
               {"step_seconds", quote.step.seconds},
               {"seconds", quote.seconds},
               {"usd", quote.usd},
               {"traffic_usd", quote.traffic_usd},
               {"expected_interruptions", quote.interruptions},
               {"bottleneck", NameOf(quote.step.bottleneck)}};
  if (compression.type == CompressionType::kThreshold) json["ratio"] = compression.ratio;
  if (choice.server) json["server_machine"] = problem.machines[*choice.server].name;
  return json;
}

}  // namespace weir
