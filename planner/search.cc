#include "planner/search.h"

#include <algorithm>

namespace weir {
namespace {

using Undecided = Pricer::Undecided;

// A branch-and-bound search that decides the members of a Choice in their order.
class Searcher {
 public:
  Searcher(const Problem& problem, const Goal& goal, size_t count)
      : problem_(problem), pricer_(problem), goal_(goal), count_(count) {
    FindServers();
  }

  std::vector<PricedPlan> Run() {
    // Each machine type, spot or on demand, with the number of workers that has the best bound.
    std::vector<std::pair<double, Choice>> kinds;
    for (size_t machine = 0; machine < problem_.machines.size(); ++machine) {
      for (const bool spot : {false, true}) {
        const std::vector<std::pair<double, Choice>> counts = WorkerCounts({machine, spot});
        if (!counts.empty())
          kinds.push_back(std::ranges::min(counts, {}, &std::pair<double, Choice>::first));
      }
    }
    std::ranges::stable_sort(kinds, {}, &std::pair<double, Choice>::first);
    for (const auto& [bound, kind] : kinds) {
      limit_ = found_.size() < count_ ? HUGE_VAL : goal_.Score(found_.back());
      if (bound >= limit_) break;
      std::vector<std::pair<double, Choice>> counts = WorkerCounts(kind);
      std::ranges::stable_sort(counts, {}, &std::pair<double, Choice>::first);
      for (const auto& [count_bound, choice] : counts) {
        if (count_bound < limit_) TryModes(choice);
      }
      if (best_) Keep(*std::exchange(best_, std::nullopt));
    }
    return found_;
  }

 private:
  // Lists the machine types worth using for shards, cheapest first. A type is left out if another
  // costs no more and has at least its memory, speed and bandwidth.
  void FindServers() {
    const std::vector<Machine>& machines = problem_.machines;
    std::vector<size_t> by_price(machines.size());
    for (size_t i = 0; i < by_price.size(); ++i) by_price[i] = i;
    std::ranges::stable_sort(by_price, {}, [&](size_t i) { return machines[i].usd_per_hour; });
    for (const size_t i : by_price) {
      const auto beats = [&](size_t other) {
        return machines[other].memory_bytes >= machines[i].memory_bytes &&
               machines[other].ShardSpeed() >= machines[i].ShardSpeed() &&
               pricer_.LinkOf(machines[other]) >= pricer_.LinkOf(machines[i]);
      };
      if (std::ranges::none_of(servers_, beats)) servers_.push_back(i);
    }
  }

  // Rounding may put a bound slightly above the true value, so the bound is lowered a little.
  bool Promising(std::optional<PricedPlan> bound) const {
    if (!bound) return false;
    bound->seconds *= 1 - 1e-12;
    bound->usd *= 1 - 1e-12;
    return goal_.Allows(*bound) && goal_.Score(*bound) < limit_;
  }

  // Returns the numbers of workers that may be worth trying, each with the score of its bound.
  std::vector<std::pair<double, Choice>> WorkerCounts(Choice choice) const {
    std::vector<std::pair<double, Choice>> counts;
    for (choice.workers = 1; choice.workers < std::ssize(problem_.work); ++choice.workers) {
      const std::optional<PricedPlan> bound = pricer_.Bound(choice, Undecided::kMode);
      if (bound && Promising(bound)) counts.emplace_back(goal_.Score(*bound), choice);
    }
    return counts;
  }

  void TryModes(Choice choice) {
    for (choice.mode = 0; choice.mode < problem_.modes.size(); ++choice.mode) {
      for (choice.scheme = 0; choice.scheme < problem_.schemes.size(); ++choice.scheme) {
        choice.shards = problem_.schemes[choice.scheme].serverless() ? 0 : 1;
        if (choice.shards == 0) {
          Try(choice);
        } else if (Promising(pricer_.Bound(choice, Undecided::kShards))) {
          TryServers(choice);
        }
      }
    }
  }

  void TryServers(Choice choice) {
    for (const int shards : problem_.shard_counts) {
      choice.shards = shards;
      choice.server.reset();
      Try(choice);
      const std::optional<PricedPlan> bound = pricer_.Bound(choice, Undecided::kServer);
      if (!bound) continue;
      // The servers are sorted by price and none is faster than the bound, so the loop can stop at
      // the first that is too expensive.
      const double least_price = problem_.machines[servers_[0]].usd_per_hour;
      for (const size_t server : servers_) {
        PricedPlan with_price = *bound;
        with_price.usd +=
            bound->seconds / 3600 * shards * (problem_.machines[server].usd_per_hour - least_price);
        if (!Promising(with_price)) break;
        choice.server = server;
        Try(choice);
      }
    }
  }

  void Try(const Choice& choice) {
    const std::optional<PricedPlan> plan = pricer_.Price(choice);
    if (!plan || !goal_.Allows(*plan) || goal_.Score(*plan) >= limit_) return;
    best_ = plan;
    limit_ = goal_.Score(*plan);
  }

  void Keep(const PricedPlan& plan) {
    found_.insert(
        std::ranges::upper_bound(found_, goal_.Score(plan), {},
                                 [&](const PricedPlan& each) { return goal_.Score(each); }),
        plan);
    if (found_.size() > count_) found_.pop_back();
  }

  const Problem& problem_;
  const Pricer pricer_;
  const Goal& goal_;
  const size_t count_;
  std::vector<size_t> servers_;
  std::vector<PricedPlan> found_;
  std::optional<PricedPlan> best_;  // the best plan for the machine type being searched
  double limit_ = HUGE_VAL;         // the score to beat
};

}  // namespace

std::vector<PricedPlan> Search(const Problem& problem, const Goal& goal, size_t count) {
  return Searcher(problem, goal, count).Run();
}

}  // namespace weir
