// Tests of the prices of plans, and of the search for the best plan.
#include "planner/search.h"

#include <catch2/catch.hpp>

#include "common/base/random.h"
#include "planner/gpus.h"

namespace weir {
namespace {

struct RandomDraws {
  uint64_t seed;
  uint64_t draws = 0;

  bool Chance(double share) { return RandomUnit(seed, draws++) < share; }
  double Between(double low, double high) {
    return low * std::pow(high / low, RandomUnit(seed, draws++));
  }
};

Machine RandomMachine(RandomDraws& random) {
  Machine machine;
  machine.vcpus = std::round(random.Between(1, 64));
  machine.memory_bytes = random.Between(1e9, 1e11);
  machine.speed = random.Between(0.5, 2);
  if (random.Chance(0.3)) {
    machine.gpus = static_cast<int>(random.Between(1, 9));
    machine.gpu = *FindGpu(random.Chance(0.5) ? "t4" : "a100");
  }
  machine.usd_per_hour = (0.03 * machine.vcpus + machine.gpus) * random.Between(0.5, 2);
  if (random.Chance(0.7)) machine.spot_usd_per_hour = machine.usd_per_hour * random.Between(0.1, 1);
  if (random.Chance(0.5)) machine.link = random.Between(1e6, 1e10);
  if (random.Chance(0.3)) machine.interruptions_per_hour = random.Between(0.01, 20);
  return machine;
}

Problem RandomProblem(RandomDraws& random) {
  Problem problem;
  for (int i = 0; i < 6; ++i) problem.machines.push_back(RandomMachine(random));
  problem.market = {random.Between(1e6, 1e9), random.Between(1e-4, 0.1),
                    random.Chance(0.5) ? 1 : 3};
  const double weights = random.Between(1e5, 3e8);
  problem.profile.device = random.Chance(0.8) ? "cpu" : "cuda:0 (Tesla T4)";
  problem.profile.compute_seconds = {1e-9 * weights, weights * random.Between(1e-11, 1e-8)};
  problem.workload = {64, Precision::kFloat32, {{"", 1, {0, 6 * weights}, {20 * weights}}}};
  for (const double ratio : {10, 100, 1000}) {
    const double bytes = 4 * weights / ratio;
    const auto cost = [&] { return (bytes + weights / 10) * random.Between(1e-9, 1e-8); };
    problem.profile.exchanges.push_back(
        {{.ratio = ratio}, bytes, bytes, cost(), cost(), cost(), cost(), cost()});
    problem.schemes.push_back({problem.profile.exchanges.back(),
                               {bytes, bytes, {20 * weights}, {bytes}, 4 * weights, 8 * weights}});
    if (random.Chance(0.3)) continue;
    problem.schemes.push_back(problem.schemes.back());
    problem.schemes.back().exchange =
        ratio == 10 ? ExchangeType::kAllReduce : ExchangeType::kAllGather;
  }
  problem.evaluation_samples = 1000;
  problem.market.regions = random.Chance(0.3) ? 3 : 1;
  problem.staleness_cost = random.Between(0.001, 0.5);
  problem.modes = {{Mode::kSync}, {Mode::kSsp, 3}, {Mode::kAsync}};
  problem.shard_counts = {1, 2, 4, 8};
  const double steps = random.Between(1e3, 1e6);
  const bool grows = random.Chance(0.5);
  problem.work.emplace_back();
  for (int workers = 1; workers <= 20; ++workers)
    problem.work.push_back(grows ? Work{64, std::ceil(steps / workers), 9}
                                 : Work{640.0 / workers, steps, 9});
  return problem;
}

// Returns the best score of each machine type, spot and on demand, from the best to the worst.
std::vector<double> TryEverything(const Problem& problem, const Goal& goal) {
  const Pricer pricer(problem);
  std::vector<double> scores;
  for (size_t kind = 0; kind < 2 * problem.machines.size(); ++kind) {
    double best = HUGE_VAL;
    Choice choice{kind / 2, kind % 2 == 1};
    const auto price = [&](int shards, std::optional<size_t> server) {
      choice.shards = shards, choice.server = server;
      if (const std::optional<PricedPlan> plan = pricer.Price(choice); plan && goal.Allows(*plan))
        best = std::min(best, goal.Score(*plan));
    };
    for (choice.workers = 1; choice.workers < std::ssize(problem.work); ++choice.workers) {
      for (choice.mode = 0; choice.mode < problem.modes.size(); ++choice.mode) {
        for (choice.scheme = 0; choice.scheme < problem.schemes.size(); ++choice.scheme) {
          price(0, std::nullopt);
          for (const int shards : problem.shard_counts) {
            price(shards, std::nullopt);
            for (size_t server = 0; server < problem.machines.size(); ++server)
              price(shards, server);
          }
        }
      }
    }
    if (best < HUGE_VAL) scores.push_back(best);
  }
  std::ranges::sort(scores);
  return scores;
}

TEST_CASE("the search finds the same best scores as an exhaustive search", "[search]") {
  int possible = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    RandomDraws random{seed};
    const Problem problem = RandomProblem(random);
    const std::vector<PricedPlan> quickest = Search(problem, {.quickest = true}, 1);
    Goal goal{.quickest = random.Chance(0.3)};
    if (!quickest.empty() && random.Chance(0.8))
      goal.deadline_seconds = quickest[0].seconds * random.Between(0.9, 10);
    if (!quickest.empty() && random.Chance(0.4))
      goal.budget_usd = quickest[0].usd * random.Between(0.05, 1);
    std::vector<double> expected = TryEverything(problem, goal);
    expected.resize(std::min<size_t>(expected.size(), 3));
    std::vector<double> found;
    for (const PricedPlan& plan : Search(problem, goal, 3)) found.push_back(goal.Score(plan));
    REQUIRE_THAT(found, Catch::Approx(expected).epsilon(1e-10));
    possible += found.empty() ? 0 : 1;
  }
  CHECK(possible > 150);
  CHECK(possible < 300);
}

// Two workers train for 3,600 steps of one second each, and send nothing.
Problem PlainProblem() {
  Problem problem;
  Machine& machine = problem.machines.emplace_back();
  machine.memory_bytes = 1e10, machine.usd_per_hour = 1, machine.spot_usd_per_hour = 0.25;
  problem.market = {.link = HUGE_VAL, .round_trip = 0, .start_seconds = 360};
  problem.profile = {.device = "cpu", .compute_seconds = {1}, .exchanges = {{{.ratio = 10}}, {}}};
  problem.schemes = {{}};
  problem.modes = {{Mode::kSync}};
  problem.work = {{}, {}, {1, 3600}};
  problem.shard_counts = {1};
  return problem;
}

PricedPlan PriceOf(const Problem& problem, const Choice& choice) {
  return Pricer(problem).Price(choice).value_or(PricedPlan());
}

TEST_CASE("a price includes start-up, servers, interruptions and traffic between zones",
          "[search]") {
  Problem problem = PlainProblem();
  CHECK(PriceOf(problem, {.workers = 2}).usd == Approx(2 * 1.1));
  CHECK(PriceOf(problem, {.workers = 2, .server = 0}).usd == Approx(3 * 1.1));

  problem.market.interruptions_per_hour = 2;
  const PricedPlan spot = PriceOf(problem, {.spot = true, .workers = 2, .server = 0});
  const double hours = 1 / (1 - 2 * (360.0 + 2 * 10) / 3600);
  CHECK(spot.usd == Approx((0.1 + hours) * 1.5));
  CHECK(spot.interruptions == Approx(2 * 2 * hours));

  problem.schemes[0].cost.push_bytes = 1448e6;
  CHECK(PriceOf(problem, {.workers = 2, .server = 0}).usd == Approx(3 * 1.1));
  problem.market.zones = 2;
  const PricedPlan two_zones = PriceOf(problem, {.workers = 2, .server = 0});
  CHECK(two_zones.traffic_usd == Approx(3600 * 1.514 * 0.01));
  CHECK(two_zones.usd == Approx(3 * 1.1 + two_zones.traffic_usd));
}

TEST_CASE("a plan has relays if they save more traffic than their machines cost", "[search]") {
  Problem problem = PlainProblem();
  problem.market.regions = 2;
  problem.market.region_round_trip = problem.market.round_trip;
  problem.work.resize(9, problem.work.back());
  problem.schemes[0].cost.push_bytes = 1448e6;
  const double one_worker_gb = 3600 * 1.514;
  const PricedPlan relayed = PriceOf(problem, {.workers = 8, .server = 0});
  CHECK(relayed.relays == 1);
  CHECK(relayed.traffic_usd == Approx(1.1 * one_worker_gb * 0.02));
  CHECK(relayed.usd == Approx(10 * 1.1 + relayed.traffic_usd));

  problem.market.region_usd_per_gb = 1e-5;
  const PricedPlan direct = PriceOf(problem, {.workers = 8, .server = 0});
  CHECK(direct.relays == 0);
  CHECK(direct.traffic_usd == Approx(4 * one_worker_gb * 1e-5));
}

TEST_CASE("a plan without servers must be sync and on demand", "[search]") {
  Problem problem = PlainProblem();
  problem.schemes[0].exchange = ExchangeType::kAllGather;
  problem.modes.push_back({Mode::kAsync});
  CHECK(PriceOf(problem, {.workers = 2, .shards = 0}).usd == Approx(2 * 1.1));
  for (const Choice& choice : {Choice{.workers = 2},
                               {.spot = true, .workers = 2, .shards = 0},
                               {.workers = 2, .mode = 1, .shards = 0}})
    CHECK(!Pricer(problem).Price(choice));
}

TEST_CASE("shards may not share the workers' spot machines", "[search]") {
  const Problem problem = PlainProblem();
  CHECK(Pricer(problem).Price({.spot = true, .workers = 2, .server = 0}));
  CHECK(!Pricer(problem).Price({.spot = true, .workers = 2}));
}

TEST_CASE("a plan may use at most 90% of a machine's memory", "[search]") {
  Problem problem = PlainProblem();
  problem.data_bytes = 8.5e9;
  CHECK(!Search(problem, {}, 1).empty());
  problem.data_bytes = 9.5e9;
  CHECK(Search(problem, {}, 1).empty());
}

}  // namespace
}  // namespace weir
