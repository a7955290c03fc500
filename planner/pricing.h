#pragma once

#include "planner/problem.h"
#include "planner/step_model.h"

namespace weir {

// Indices are into a Problem's lists.
struct Choice {
  size_t machine = 0;
  bool spot = false;
  int workers = 1;
  size_t mode = 0;
  size_t scheme = 0;
  int shards = 1;  // 0 for a scheme without servers
  std::optional<size_t>
      server;  // on demand, one for each shard; empty: they are on the workers' machines
};

struct PricedPlan {
  Choice choice;
  int machines = 0;  // for the workers
  double steps = 0;
  StepTime step;
  double seconds = 0;  // from renting the machines
  double usd = 0;
  double traffic_usd = 0;  // of that
  double interruptions = 0;
};

double StepsIn(const Problem& problem, const Work& work, const ConsistencySpec& mode, int workers);

// A job's time without faults: its steps, and the evaluations that hold them up.
double TrainSeconds(const Problem& problem, const Work& work, double steps, double step_seconds,
                    double sample_seconds, Mode mode, int workers);

// The time and cost of choices. `problem` must outlive it.
class Pricer {
 public:
  explicit Pricer(const Problem& problem);

  // Whether there are figures for workers on this kind of machine.
  bool CanPriceWorkers(size_t machine) const { return speed_models_[machine].known; }
  // Empty if the choice is not on offer, or does not fit in memory.
  std::optional<PricedPlan> Price(const Choice& choice) const;

  // No choice is quicker or cheaper that agrees with this one in all before the part named. Empty
  // if there is none. Only kMode covers the schemes without servers.
  enum class Undecided : uint8_t { kMode, kShards, kServer };
  std::optional<PricedPlan> Bound(const Choice& choice, Undecided undecided) const;

  double LinkOf(const Machine& machine) const {
    return machine.link.value_or(problem_.market.link);
  }

 private:
  // A worker's step on one kind of machine is `measured` x the profile's, plus `by_sheet` x the
  // roofline.
  struct SpeedModel {
    bool known = false;
    double measured = 0;
    double roofline = 0;
  };
  struct Servers {
    Topology topology;
    double usd_per_hour = 0;
    double remote_share = 1;  // of the traffic
  };

  // What a mode comes to.
  struct ModeEffects {
    ConsistencySpec consistency;
    Mode mode;
    double steps;
  };

  ModeEffects ModeEffectsOf(const Choice& choice) const;
  std::optional<PricedPlan> BoundWithServers(const Choice& choice, Undecided undecided) const;
  SpeedModel SpeedModelOf(const Machine& machine) const;
  double DeviceSeconds(size_t machine, double batch) const;
  int MachinesFor(const Choice& choice) const;
  bool IsAvailable(const Choice& choice) const;
  bool FitsInMemory(const Choice& choice) const;
  Servers ServersOf(const Choice& choice, const Machine* server) const;
  std::optional<PricedPlan> PriceWith(const Choice& choice, const ModeEffects& effects,
                                      const ExchangeCost& cost, const Servers& servers,
                                      ExchangeType exchange = ExchangeType::kServer) const;

  const Problem& problem_;
  LayerLoad load_;
  ExchangeCost floor_;
  std::map<ExchangeType, ExchangeCost> least_;  // of each cost, over the schemes
  Machine best_server_;                         // likewise, over the machines
  std::optional<DeviceSheet> profiled_gpu_;
  std::vector<SpeedModel> speed_models_;
};

}  // namespace weir
