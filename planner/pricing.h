// Predicts how long a job takes, and what it costs, for one choice of machines and settings.
#pragma once

#include "planner/problem.h"
#include "planner/step_model.h"

namespace weir {

// One way to run the job. `machine`, `server`, `mode` and `scheme` are indices into the lists of a
// Problem. The search decides the members in the order in which they are declared.
struct Choice {
  size_t machine = 0;
  bool spot = false;
  int workers = 1;
  size_t mode = 0;
  size_t scheme = 0;
  int shards = 1;  // 0 for a scheme without servers
  // The machine type of the shards, each of which gets one machine on demand. If this is empty, the
  // shards run on the workers' machines.
  std::optional<size_t> server;
};

// A choice with its predicted time and cost.
struct PricedPlan {
  Choice choice;
  int machines = 0;  // the number of machines for the workers
  double steps = 0;
  StepTime step;
  double seconds = 0;  // from renting the machines to the end of the job
  double usd = 0;
  double traffic_usd = 0;  // the part of `usd` that pays for traffic between zones and regions
  double interruptions = 0;
  int relays = 0;  // one in each region but the first, on the shards' type of machine, or none
};

// Returns the number of steps in this mode, including the extra steps that staleness causes.
double StepsIn(const Problem& problem, const Work& work, const ConsistencySpec& mode, int workers);

// Returns a job's time without failures, which is that of its steps and of the evaluations that
// delay them. `sample_seconds` is a worker's computing time for one training sample.
double TrainSeconds(const Problem& problem, const Work& work, double steps, double step_seconds,
                    double sample_seconds, Mode mode, int workers);

// Predicts the time and cost of choices. `problem` must outlive it and must not change.
class Pricer {
 public:
  explicit Pricer(const Problem& problem);

  // Whether the speed of a worker on this machine type can be estimated.
  bool CanPriceWorkers(size_t machine) const { return speed_models_[machine].known; }
  // Returns nothing if the choice is not available or allowed, does not fit in memory, or would
  // lose nearly all of its time to spot interruptions.
  std::optional<PricedPlan> Price(const Choice& choice) const;

  // Bound returns a lower bound on the time and on the cost of every choice that agrees with
  // `choice` in all members before the undecided one. If it returns nothing, no such choice is
  // possible. Only the bound for kMode covers the schemes without servers.
  enum class Undecided : uint8_t { kMode, kShards, kServer };
  std::optional<PricedPlan> Bound(const Choice& choice, Undecided undecided) const;

  double LinkOf(const Machine& machine) const {
    return machine.link.value_or(problem_.market.link);
  }

 private:
  // A worker's step on one machine type takes `measured` x the profile's time, plus `roofline` x
  // the time that the GPU's data sheet predicts. Only one of the two factors is above 0.
  struct SpeedModel {
    bool known = false;
    double measured = 0;
    double roofline = 0;
  };
  struct Servers {
    Topology topology;
    double usd_per_hour = 0;
    double remote_share = 1;  // the share of the traffic that passes between machines
    double usd_per_relay_hour = 0;
  };

  // How a consistency mode affects the prediction. A bound combines the best of several modes.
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
  // Adds the cost of the workers' `bytes` that cross regions, with relays if they are cheaper.
  void PriceRegions(double bytes, const Servers& servers, bool serverless, PricedPlan& plan) const;

  const Problem& problem_;
  LayerLoad load_;
  ExchangeCost floor_;
  std::map<ExchangeType, ExchangeCost> least_;  // each cost's minimum over the schemes
  Machine best_server_;  // the best price, speed and link of any machine type
  std::optional<DeviceSheet> profiled_gpu_;
  std::vector<SpeedModel> speed_models_;
};

}  // namespace weir
