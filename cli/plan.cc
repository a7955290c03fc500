#include <absl/time/time.h>

#include "cli/support.h"
#include "common/base/text.h"
#include "planner/plan_job.h"
#include "planner/plan_report.h"
#include "planner/search.h"

namespace weir {
namespace {

constexpr size_t kQuotes = 5;

// The job as it is written, on machines like the profiled one, with each shard on one of its own.
Status Forecast(const Arguments& arguments, PlanInputs& inputs) {
  const PlannerOptions& options = arguments.planner;
  const Job& job = inputs.job;
  const Problem& problem = inputs.problem;
  const int workers = job.cluster.workers;
  const Work& work = problem.work[workers];
  const ExchangeCost& cost = inputs.own_scheme.cost;
  std::vector<double> computing = options.worker_seconds;
  if (std::ssize(computing) > workers)
    return Invalid("--worker-seconds: {} times for {} workers", computing.size(), workers);
  computing.resize(workers, computing.empty() ? problem.profile.compute_seconds.At(work.batch)
                                              : computing.back());
  std::ranges::sort(computing);
  std::vector<WorkerGroup> groups;
  groups.reserve(computing.size());
  for (const double seconds : computing) groups.push_back({1, seconds + cost.encode_seconds});
  const Topology topology{
      .worker_link = problem.market.link,
      .shards = static_cast<double>(job.cluster.shards),
      .shard_link = BytesPerSecond(options.server_link_mbit.value_or(options.link_mbit)),
      .round_trip = problem.market.round_trip};
  const StepTime step =
      job.cluster.serverless()
          ? PredictPeerStep(groups, topology, job.cluster.exchange, cost)
          : PredictStep(groups, topology, job.consistency, cost, problem.profile.Floor());
  const double steps = StepsIn(problem, work, job.consistency, workers);
  const double seconds =
      TrainSeconds(problem, work, steps, step.seconds, computing.back() / work.batch,
                   job.consistency.mode, workers) +
      TailSeconds(groups, job.consistency, step);

  Provenance& provenance = inputs.provenance;
  provenance.assumed.push_back(fmt::format(
      "a machine like that for each daemon, links of {:g} Mbit/s and a round trip of {:g} ms",
      options.link_mbit, options.round_trip_ms));
  NoteExtrapolations(problem, workers, job.compression, provenance);
  if (job.training.threads > 0 && job.training.threads != problem.profile.threads &&
      !problem.profile.on_gpu())
    provenance.assumed.push_back(
        fmt::format("training.threads is {}, as in the profile; run `weir profile` for {}",
                    problem.profile.threads, job.training.threads));
  if (arguments.json) {
    return Print(Dump({{"name", job.name},
                       {"steps", std::llround(steps)},
                       {"step_seconds", step.seconds},
                       {"train_seconds", seconds},
                       {"bottleneck", NameOf(step.bottleneck)},
                       {"inputs", Describe(provenance)}}));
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

// The job as written, all of it on demand, on the kind of machine on which that is quickest.
std::optional<std::pair<PricedPlan, Json>> NaiveQuote(const PlanInputs& inputs) {
  Problem problem = inputs.problem;
  problem.modes = {inputs.job.consistency};
  problem.schemes = {inputs.own_scheme};
  const Pricer pricer(problem);
  const Goal quickest{.quickest = true};
  std::optional<PricedPlan> best;
  for (size_t machine = 0; machine < problem.machines.size(); ++machine) {
    Choice choice{.machine = machine,
                  .workers = inputs.job.cluster.workers,
                  .shards = inputs.job.cluster.serverless() ? 0 : inputs.job.cluster.shards};
    std::optional<PricedPlan> quote = pricer.Price(choice);
    choice.server = machine;
    if (!quote) quote = pricer.Price(choice);
    if (quote && (!best || quickest.Score(*quote) < quickest.Score(*best))) best = quote;
  }
  if (!best) return std::nullopt;
  return std::pair(*best, Describe(problem, *best));
}

// Why no plan meets the goal, and the plans that come nearest.
StatusOr<std::pair<std::string, std::vector<PricedPlan>>> Nearest(const Problem& problem,
                                                                  const Goal& goal) {
  const std::vector<PricedPlan> quickest = Search(problem, {.quickest = true}, 1);
  if (quickest.empty())
    return Invalid(
        "no machine of the catalog has both the memory for this job and a device whose speed is "
        "known");
  const bool late = quickest[0].seconds > goal.deadline_seconds;
  std::vector<PricedPlan> nearest;
  if (!late) nearest = Search(problem, {.deadline_seconds = goal.deadline_seconds}, 1);
  if (late && quickest[0].usd > goal.budget_usd)
    nearest = Search(problem, {.budget_usd = goal.budget_usd, .quickest = true}, 1);
  if (late) {
    if (nearest.empty()) nearest = quickest;
    return std::pair(
        fmt::format("the deadline is {}, and the quickest plan takes {}, of which {} start the "
                    "machines; its bottleneck is {}",
                    HumanSeconds(goal.deadline_seconds), HumanSeconds(quickest[0].seconds),
                    HumanSeconds(problem.market.start_seconds),
                    NameOf(quickest[0].step.bottleneck)),
        nearest);
  }
  const std::string reason = fmt::format(
      "the budget is {}, and the cheapest plan{} costs {}", Dollars(goal.budget_usd),
      std::isinf(goal.deadline_seconds) ? "" : " within the deadline", Dollars(nearest.at(0).usd));
  std::ranges::copy(Search(problem, {.budget_usd = goal.budget_usd, .quickest = true}, 1),
                    std::back_inserter(nearest));
  return std::pair(reason, nearest);
}

void AddMachines(Catalog catalog, const PlannerOptions& options, PlanInputs& inputs,
                 std::vector<std::string>& notes) {
  Problem& problem = inputs.problem;
  problem.machines = std::move(catalog.machines);
  if (!catalog.unknown_gpus.empty())
    notes.push_back("left out for want of gpu_tflops, gpu_gb_per_second and gpu_memory_gb: " +
                    Join(catalog.unknown_gpus));
  const Pricer pricer(problem);
  for (size_t machine = 0; machine < problem.machines.size(); ++machine) {
    if (pricer.Knows(machine)) continue;
    notes.emplace_back(
        problem.machines[machine].gpus > 0
            ? "GPUs that were not profiled are left out; --description would price them"
            : "CPU machines are left out as workers, because the profile is of a GPU");
    break;
  }
  if (!inputs.job.scripted && !inputs.job.training.scaling && options.max_workers > 1)
    inputs.provenance.assumed.push_back(
        fmt::format("the workers share the job's batch of {}; training.scaling would let it grow",
                    inputs.job.training.batch_size * inputs.job.cluster.workers));
}

Status Choose(const Arguments& arguments, const Goal& goal, Catalog catalog, PlanInputs& inputs) {
  const PlannerOptions& options = arguments.planner;
  std::vector<std::string> notes;
  AddMachines(std::move(catalog), options, inputs, notes);
  const std::optional<std::pair<PricedPlan, Json>> naive = NaiveQuote(inputs);
  Problem& problem = inputs.problem;
  problem.work.resize(options.max_workers + 1);
  std::vector<PricedPlan> quotes = Search(problem, goal, kQuotes);
  std::string reason;
  if (quotes.empty()) {
    const auto nearest = Nearest(problem, goal);
    if (!nearest.ok()) {
      notes.insert(notes.begin(), Reason(nearest.status()));
      return Invalid("{}", Join(notes, "; "));
    }
    std::tie(reason, quotes) = *nearest;
  }
  const bool possible = reason.empty();
  const PricedPlan& first = quotes[0];
  NoteSources(problem, first, inputs.provenance);
  if (possible && !options.write_job.empty()) WEIR_TRY(WritePlannedJob(options, inputs, first));

  Json report = {{"name", inputs.job.name}, {"possible", possible}};
  if (!possible) report["reason"] = reason;
  if (possible) report.update({{"plan", Describe(problem, first)}, {"runners_up", Json::array()}});
  std::vector<std::pair<std::string, Json>> rows;
  for (const PricedPlan& quote : quotes) {
    const bool chosen = possible && rows.empty();
    rows.emplace_back(chosen     ? "plan"
                      : possible ? "runner-up"
                                 : "nearest",
                      Describe(problem, quote));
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
  if (naive) {
    const PricedPlan& plain = naive->first;
    rows.emplace_back("naive", report["naive"] = naive->second);
    report["saving_usd"] = plain.usd - first.usd;
    summary += fmt::format(
        "naive is the job as written, on demand, on the machines that are quickest for it{}: {} "
        "{}\n",
        plain.seconds > goal.deadline_seconds ? ", and misses the deadline" : "",
        plain.usd >= first.usd
            ? (possible ? "the plan saves" : "it is dearer than the first row by")
            : "it is cheaper by",
        Dollars(std::abs(plain.usd - first.usd)));
  }
  report.update({{"inputs", Describe(inputs.provenance)}, {"notes", notes}});
  std::string text =
      fmt::format("{}\n{}\n{}", QuoteTable(rows), summary, ProvenanceText(inputs.provenance));
  for (const std::string& note : notes) text += "note: " + OneLine(note) + "\n";
  if (possible && !options.write_job.empty()) text += "wrote " + OneLine(options.write_job) + "\n";
  WEIR_TRY(Print(arguments.json ? Dump(report) : text));
  return possible ? OkStatus() : Failed("no plan meets the goal: {}", reason);
}

}  // namespace

Status PlanCommand(const Arguments& arguments) {
  const PlannerOptions& options = arguments.planner;
  WEIR_ASSIGN(const Goal goal, GoalOf(arguments));
  if (options.catalog.empty()) {
    if (!arguments.deadline.empty() || arguments.budget || !options.write_job.empty())
      return Invalid(
          "--deadline, --budget and --write-job need --catalog FILE, the machines to choose from");
    WEIR_ASSIGN(PlanInputs inputs, GatherPlanInputs(arguments.job, arguments.overrides, options));
    return Forecast(arguments, inputs);
  }
  if (!options.worker_seconds.empty() || options.server_link_mbit)
    return Invalid(
        "--worker-seconds and --server-link-mbit describe machines that you have, so they do not "
        "go with --catalog");
  WEIR_ASSIGN(Catalog catalog, ReadCatalog(options.catalog));
  WEIR_ASSIGN(PlanInputs inputs, GatherPlanInputs(arguments.job, arguments.overrides, options));
  return Choose(arguments, goal, std::move(catalog), inputs);
}

}  // namespace weir
