#include "planner/recommendation.h"

#include <algorithm>

#include "common/base/cause.h"
#include "common/base/text.h"
#include "planner/plan_description.h"

namespace weir {
namespace {

constexpr size_t kMostPlans = 5;

// Returns nothing if no machine type can run the job as it is written.
std::optional<NaivePlan> PriceNaivePlan(const PlanInputs& inputs) {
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
    std::optional<PricedPlan> plan = pricer.Price(choice);
    choice.server = machine;
    if (!plan) plan = pricer.Price(choice);
    if (plan && (!best || quickest.Score(*plan) < quickest.Score(*best))) best = plan;
  }
  if (!best) return std::nullopt;
  return NaivePlan{*best, DescribePlan(problem, *best)};
}

// Returns the reason why no plan meets the goal, and the plans that come nearest.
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
  if (!catalog.unsupported_gpus.empty())
    notes.push_back("left out because they are too old for this build's CUDA kernels: " +
                    Join(catalog.unsupported_gpus));
  const Pricer pricer(problem);
  for (size_t machine = 0; machine < problem.machines.size(); ++machine) {
    if (pricer.CanPriceWorkers(machine)) continue;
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

}  // namespace

StatusOr<Recommendation> Recommend(const PlannerOptions& options, const Goal& goal, Catalog catalog,
                                   PlanInputs& inputs) {
  std::vector<std::string> notes;
  AddMachines(std::move(catalog), options, inputs, notes);
  const std::optional<NaivePlan> naive = PriceNaivePlan(inputs);
  Problem& problem = inputs.problem;
  problem.work.resize(options.max_workers + 1);
  std::vector<PricedPlan> plans = Search(problem, goal, kMostPlans);
  std::string reason;
  if (plans.empty()) {
    const auto nearest = Nearest(problem, goal);
    if (!nearest.ok()) {
      notes.insert(notes.begin(), Reason(nearest.status()));
      return WithCause(Cause::kOutOfReach, Invalid("{}", Join(notes, "; ")));
    }
    std::tie(reason, plans) = *nearest;
  }
  NoteSources(problem, plans[0], inputs.provenance);
  return Recommendation{plans, reason, naive, notes};
}

}  // namespace weir
