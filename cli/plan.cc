#include <absl/time/time.h>

#include "cli/support.h"
#include "common/base/text.h"
#include "planner/forecast.h"
#include "planner/plan_description.h"
#include "planner/plan_job.h"
#include "planner/recommendation.h"

namespace weir {
namespace {

constexpr std::array<std::pair<const char*, std::vector<std::string> Provenance::*>, 4> kSources = {
    {
        {"measured", &Provenance::measured},
        {"data_sheets", &Provenance::data_sheets},
        {"assumed", &Provenance::assumed},
        {"extrapolated", &Provenance::extrapolated},
    }};

std::string PlanTable(const std::vector<std::pair<std::string, Json>>& plans) {
  std::vector<std::vector<std::string>> rows = {
      {"", "COST", "TIME", "MACHINES", "WORKERS", "SERVERS", "MODE", "COMPRESSION", "BOTTLENECK"}};
  for (const auto& [label, plan] : plans) {
    rows.push_back({label, Dollars(plan["usd"]), HumanSeconds(plan["seconds"]),
                    fmt::format("{} x {}{}", plan["machines"].get<int>(),
                                OneLine(plan["machine"].get<std::string>()),
                                plan["spot"].get<bool>() ? " spot" : ""),
                    plan["workers"].dump(),
                    plan["servers"] == 0
                        ? "none: " + plan["exchange"].get<std::string>()
                        : plan["servers"].dump() +
                              (plan.contains("server_machine")
                                   ? " x " + OneLine(plan["server_machine"].get<std::string>())
                                   : " on those"),
                    plan["mode"].get<std::string>() + (plan.contains("staleness") ? " auto" : ""),
                    plan["compression"], plan["bottleneck"]});
  }
  return Table(rows);
}

Json ProvenanceJson(const Provenance& provenance) {
  Json json;
  for (const auto& [name, member] : kSources) json[name] = provenance.*member;
  return json;
}

std::string ProvenanceText(const Provenance& provenance) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, member] : kSources) {
    std::string label = name;
    std::ranges::replace(label, '_', ' ');
    for (const std::string& line : provenance.*member)
      rows.push_back({std::exchange(label, ""), OneLine(line)});
  }
  return Table(rows);
}

// JSON has no infinity, so an open end is null.
Json WithRange(Json report, const PlanInputs& inputs) {
  if (const auto& range = inputs.steps_range)
    report["steps_range"] = {std::round(range->first), std::round(range->second)};
  return report;
}

Status PrintForecast(const Arguments& arguments, const PlanInputs& inputs,
                     const Forecast& forecast) {
  const Job& job = inputs.job;
  const Provenance& provenance = inputs.provenance;
  const auto& [steps, step, seconds] = forecast;
  if (arguments.json) {
    return Print(Dump(WithRange({{"name", job.name},
                                 {"steps", std::llround(steps)},
                                 {"step_seconds", step.seconds},
                                 {"train_seconds", seconds},
                                 {"bottleneck", NameOf(step.bottleneck)},
                                 {"inputs", ProvenanceJson(provenance)}},
                                inputs)));
  }
  return Print(
      fmt::format("{} as written: {} steps of {:.3g} ms, {} in all; bottleneck: {}\nGive --catalog "
                  "FILE for machines and prices.\n\n{}",
                  OneLine(job.name), HumanCount(steps), 1e3 * step.seconds, HumanSeconds(seconds),
                  NameOf(step.bottleneck), ProvenanceText(provenance)));
}

StatusOr<Goal> GoalOf(const Arguments& arguments) {
  Goal goal{.budget_usd = arguments.budget.value_or(HUGE_VAL),
            .quickest = arguments.budget && arguments.deadline.empty()};
  if (arguments.deadline.empty()) return goal;
  absl::Duration deadline;
  if (!absl::ParseDuration(arguments.deadline, &deadline) || deadline <= absl::ZeroDuration())
    return Invalid(
        "--deadline: expected a duration with h, m or s, such as 90m, 48h or 1h30m, found '{}'",
        arguments.deadline);
  goal.deadline_seconds = absl::ToDoubleSeconds(deadline);
  return goal;
}

Status PrintRecommendation(const Arguments& arguments, const Goal& goal, const PlanInputs& inputs,
                           const Recommendation& recommendation) {
  const PlannerOptions& options = arguments.planner;
  const Problem& problem = inputs.problem;
  const auto& [plans, reason, naive, notes] = recommendation;
  const bool possible = recommendation.meets_goal();
  const PricedPlan& first = plans[0];

  Json report = {{"name", inputs.job.name}, {"possible", possible}};
  if (!possible) report["reason"] = reason;
  if (possible)
    report.update({{"plan", DescribePlan(problem, first)}, {"runners_up", Json::array()}});
  std::vector<std::pair<std::string, Json>> rows;
  for (const PricedPlan& plan : plans) {
    const bool chosen = possible && rows.empty();
    rows.emplace_back(chosen     ? "plan"
                      : possible ? "runner-up"
                                 : "nearest",
                      DescribePlan(problem, plan));
    if (!chosen) report[possible ? "runners_up" : "nearest"].push_back(rows.back().second);
  }
  std::string summary = fmt::format(
      "{} steps of {} x {} samples, {:.3g} ms each", HumanCount(first.steps), first.choice.workers,
      problem.work[first.choice.workers].batch, 1e3 * first.step.seconds);
  if (first.choice.spot)
    summary += fmt::format("; {:.2g} interruptions expected", first.interruptions);
  if (first.traffic_usd > 0)
    summary += fmt::format("; {} of the cost is traffic", Dollars(first.traffic_usd));
  summary += "\n";
  if (first.relays > 0) {
    summary +=
        fmt::format("run a relay in each region but the shards', {} in all, on {}\n", first.relays,
                    first.choice.server ? OneLine(problem.machines[*first.choice.server].name)
                                        : "a worker's machine");
  }
  if (naive) {
    const PricedPlan& baseline = naive->plan;
    rows.emplace_back("naive", report["naive"] = naive->description);
    report["saving_usd"] = baseline.usd - first.usd;
    summary += fmt::format(
        "naive is the job as written, on demand, on the machines that are quickest for it{}: {} "
        "{}\n",
        baseline.seconds > goal.deadline_seconds ? ", and misses the deadline" : "",
        baseline.usd >= first.usd
            ? (possible ? "the plan saves" : "it is dearer than the first row by")
            : "it is cheaper by",
        Dollars(std::abs(baseline.usd - first.usd)));
  }
  report.update({{"inputs", ProvenanceJson(inputs.provenance)}, {"notes", notes}});
  std::string text =
      fmt::format("{}\n{}\n{}", PlanTable(rows), summary, ProvenanceText(inputs.provenance));
  for (const std::string& note : notes) text += "note: " + OneLine(note) + "\n";
  if (possible && !options.write_job.empty()) text += "wrote " + OneLine(options.write_job) + "\n";
  return Print(arguments.json ? Dump(WithRange(report, inputs)) : text);
}

Status MakePlan(const Arguments& arguments) {
  const PlannerOptions& options = arguments.planner;
  WEIR_ASSIGN(const Goal goal, GoalOf(arguments));
  if (options.catalog.empty()) {
    if (!arguments.deadline.empty() || arguments.budget || !options.write_job.empty())
      return Invalid(
          "--deadline, --budget and --write-job need --catalog FILE, the machines to choose from");
    WEIR_ASSIGN(PlanInputs inputs, GatherPlanInputs(arguments.job, arguments.overrides, options));
    WEIR_ASSIGN(const Forecast forecast, ForecastJob(options, inputs));
    return PrintForecast(arguments, inputs, forecast);
  }
  if (!options.worker_seconds.empty() || options.server_link_mbit)
    return Invalid(
        "--worker-seconds and --server-link-mbit describe machines that you have, so they do not "
        "go with --catalog");
  WEIR_ASSIGN(Catalog catalog, ReadCatalog(options.catalog));
  WEIR_ASSIGN(PlanInputs inputs, GatherPlanInputs(arguments.job, arguments.overrides, options));
  WEIR_ASSIGN(const Recommendation recommendation,
              Recommend(options, goal, std::move(catalog), inputs));
  if (recommendation.meets_goal() && !options.write_job.empty())
    WEIR_TRY(WritePlannedJob(options, inputs, recommendation.plans[0]));
  WEIR_TRY(PrintRecommendation(arguments, goal, inputs, recommendation));
  return recommendation.meets_goal() ? OkStatus()
                                     : Failed("no plan meets the goal: {}", recommendation.reason);
}

}  // namespace

Status PlanCommand(const Arguments& arguments) {
  Status planned = MakePlan(arguments);
  if (arguments.json && CauseOf(planned) == Cause::kOutOfReach)
    WEIR_TRY(Print(Dump({{"possible", false}, {"reason", Reason(planned)}})));
  return planned;
}

}  // namespace weir
