#include "planner/pricing.h"

#include <cmath>

#include "planner/gpus.h"

namespace weir {
namespace {

constexpr double kHour = 3600;
constexpr double kUsableMemory = 0.9;
// A worker's speed is assumed to grow as its number of vCPUs to this power.
constexpr double kThreadGain = 0.8;
constexpr double kLayerSeconds = 30e-6;  // the time to launch one layer's kernels
constexpr double kRelayedBytes = 1.1;    // a relay's traffic over one worker's
constexpr double kMostLostTime = 0.9;

}  // namespace

double StepsIn(const Problem& problem, const Work& work, const ConsistencySpec& mode, int workers) {
  return work.steps *
         (mode.window() > 1 ? 1 + problem.staleness_cost * (std::sqrt(workers) - 1) : 1);
}

// Evaluation runs only the forward pass, which takes a third of a training step's computing.
double TrainSeconds(const Problem& problem, const Work& work, double steps, double step_seconds,
                    double sample_seconds, Mode mode, int workers) {
  const double evaluating = work.evaluations * problem.evaluation_samples * sample_seconds / 3;
  return steps * step_seconds + (mode == Mode::kAsync ? evaluating / workers : evaluating);
}

Pricer::Pricer(const Problem& problem)
    : problem_(problem),
      load_(problem.workload ? problem.workload->Total() : LayerLoad()),
      floor_(problem.profile.Floor()),
      best_server_{.usd_per_hour = HUGE_VAL, .speed = 0, .link = 0} {
  if (problem.profile.on_gpu()) profiled_gpu_ = RecogniseGpu(problem.profile.device);
  for (const Scheme& scheme : problem.schemes) {
    ExchangeCost& least = least_.try_emplace(scheme.exchange, scheme.cost).first->second;
    for (const auto& [name, member] : kExchangeCosts)
      least.*member = std::min(least.*member, scheme.cost.*member);
    if (scheme.cost.for_pieces.bytes > least.for_pieces.bytes)
      least.for_pieces = scheme.cost.for_pieces;
  }
  for (const Machine& machine : problem.machines) {
    speed_models_.push_back(SpeedModelOf(machine));
    best_server_.usd_per_hour = std::min(best_server_.usd_per_hour, machine.usd_per_hour);
    best_server_.speed = std::max(best_server_.speed, machine.ShardSpeed());
    best_server_.link = std::max(best_server_.link.value_or(0), LinkOf(machine));
  }
}

// A time that was measured on one GPU is scaled to another by the ratio of their rooflines.
Pricer::SpeedModel Pricer::SpeedModelOf(const Machine& machine) const {
  const Profile& profile = problem_.profile;
  if (machine.gpus == 0) {
    const double vcpu_ratio = machine.vcpus / static_cast<double>(profile.threads);
    return {!profile.on_gpu(),
            1 / (machine.speed * std::min(vcpu_ratio, std::pow(vcpu_ratio, kThreadGain)))};
  }
  if (profiled_gpu_ && profiled_gpu_->name == machine.gpu.name) return {true, 1};
  if (!problem_.workload) return {};
  if (!profiled_gpu_) return {true, 0, 1};
  const auto seconds = [&](const DeviceSheet& gpu) {
    return RooflineOf(load_, static_cast<double>(problem_.workload->batch_size), gpu,
                      problem_.workload->precision)
        .seconds();
  };
  return {true, seconds(machine.gpu) / seconds(*profiled_gpu_)};
}

// Returns the time of the layers and of the optimizer's pass over all weights. The rest of encoding
// runs on one CPU thread on any machine, so it is not included.
double Pricer::DeviceSeconds(size_t machine, double batch) const {
  const SpeedModel& speed = speed_models_[machine];
  if (speed.roofline == 0 || !problem_.workload)
    return speed.measured * (problem_.profile.compute_seconds.At(batch) + floor_.encode_seconds);
  const Workload& workload = *problem_.workload;
  return RooflineOf(load_, batch, problem_.machines[machine].gpu, workload.precision).seconds() +
         kLayerSeconds * static_cast<double>(workload.layers.size());
}

int Pricer::MachinesFor(const Choice& choice) const {
  const int each = std::max(problem_.machines[choice.machine].gpus, 1);
  return (choice.workers + each - 1) / each;
}

bool Pricer::IsAvailable(const Choice& choice) const {
  return speed_models_[choice.machine].known && problem_.work[choice.workers].batch > 0 &&
         (!choice.spot ||
          (problem_.market.spot && problem_.machines[choice.machine].spot_usd_per_hour));
}

// If `choice.shards` is 0, only the workers' memory is checked.
bool Pricer::FitsInMemory(const Choice& choice) const {
  const Machine& machine = problem_.machines[choice.machine];
  const Sizes& sizes = problem_.schemes[choice.scheme].sizes;
  const double batch = problem_.work[choice.workers].batch;
  const double device = sizes.device_bytes.At(std::max(batch, problem_.evaluation_rows));
  if (machine.gpus > 0 && device > kUsableMemory * machine.gpu.memory_bytes) return false;
  const double worker =
      sizes.host_bytes.At(batch) + sizes.checkpoint_bytes + (machine.gpus > 0 ? 0 : device);
  double host = problem_.data_bytes + std::clamp(machine.gpus, 1, choice.workers) * worker;
  if (choice.shards > 0) {
    const double shard = sizes.ShardPeak(choice.shards, choice.workers,
                                         static_cast<double>(problem_.modes[choice.mode].window()));
    if (choice.server && shard > kUsableMemory * problem_.machines[*choice.server].memory_bytes)
      return false;
    if (!choice.server) host += shard;
  }
  return host <= kUsableMemory * machine.memory_bytes;
}

Pricer::Servers Pricer::ServersOf(const Choice& choice, const Machine* server) const {
  const Machine& machine = problem_.machines[choice.machine];
  const Machine& host = server != nullptr ? *server : machine;
  return {{.workers_per_machine = static_cast<double>(std::max(machine.gpus, 1)),
           .worker_link = LinkOf(machine),
           .shards = static_cast<double>(choice.shards),
           .shard_link = LinkOf(host),
           .shard_speed = server != nullptr ? host.ShardSpeed() : host.speed,
           .shared = server == nullptr,
           .round_trip = problem_.market.RoundTripFor(MachinesFor(choice))},
          server != nullptr ? choice.shards * server->usd_per_hour : 0,
          server != nullptr || (choice.shards == 0 && MachinesFor(choice) > 1)
              ? 1
              : 1 - 1.0 / MachinesFor(choice),
          server != nullptr ? server->usd_per_hour : 0};
}

Pricer::ModeEffects Pricer::ModeEffectsOf(const Choice& choice) const {
  const ConsistencySpec& mode = problem_.modes[choice.mode];
  return {mode, mode.mode, StepsIn(problem_, problem_.work[choice.workers], mode, choice.workers)};
}

std::optional<PricedPlan> Pricer::PriceWith(const Choice& choice, const ModeEffects& effects,
                                            const ExchangeCost& cost, const Servers& servers,
                                            ExchangeType exchange) const {
  const Market& market = problem_.market;
  const Machine& machine = problem_.machines[choice.machine];
  const Work& work = problem_.work[choice.workers];
  const double workers = choice.workers;
  PricedPlan plan{choice, MachinesFor(choice), effects.steps};
  const double device = DeviceSeconds(choice.machine, work.batch);
  const WorkerGroup all{
      workers, device + std::max(cost.encode_seconds - floor_.encode_seconds, 0.0) / machine.speed};
  const bool serverless = exchange != ExchangeType::kServer;
  plan.step = serverless
                  ? PredictPeerStep({&all, 1}, servers.topology, exchange, cost)
                  : PredictStep({&all, 1}, servers.topology, effects.consistency, cost, floor_);
  double seconds = TrainSeconds(problem_, work, plan.steps, plan.step.seconds,
                                device / std::max(work.batch, problem_.evaluation_rows),
                                effects.mode, choice.workers);
  if (choice.spot) {
    // An interrupted machine is missing until its replacement has started. Unless the mode is
    // async, all workers also wait until the worker timeout detects the loss.
    const double rate =
        machine.interruptions_per_hour.value_or(market.interruptions_per_hour) / kHour;
    const double lost =
        rate *
        (market.start_seconds +
         (effects.mode == Mode::kAsync ? 0 : plan.machines * problem_.worker_timeout_seconds));
    if (lost > kMostLostTime) return std::nullopt;
    seconds /= 1 - lost;
    plan.interruptions = rate * plan.machines * seconds;
  }
  plan.seconds = market.start_seconds + seconds;
  const double bytes =
      plan.steps * workers *
      (serverless ? PeerBytes(workers, exchange, cost)
                  : WireBytes(cost.push_bytes + cost.pull_bytes,
                              servers.topology.one_header ? 2 : 2 * servers.topology.shards));
  plan.traffic_usd =
      1e-9 * bytes * servers.remote_share * (1 - 1.0 / market.zones) * market.usd_per_gb;
  const double price = choice.spot ? machine.spot_usd_per_hour.value_or(0) : machine.usd_per_hour;
  plan.usd =
      plan.traffic_usd + plan.seconds / kHour * (plan.machines * price + servers.usd_per_hour);
  if (market.regions > 1) PriceRegions(bytes, servers, serverless, plan);
  return plan;
}

void Pricer::PriceRegions(double bytes, const Servers& servers, bool serverless,
                          PricedPlan& plan) const {
  const Market& market = problem_.market;
  const int used = std::min(market.regions, plan.machines);
  const double all_usd = 1e-9 * bytes * market.region_usd_per_gb;
  double traffic_usd = all_usd * (1 - 1.0 / used);
  const double relayed_usd = all_usd * kRelayedBytes * (used - 1) / plan.choice.workers;
  const double machines_usd = (used - 1) * servers.usd_per_relay_hour * plan.seconds / kHour;
  if (!serverless && relayed_usd + machines_usd < traffic_usd) {
    plan.relays = used - 1;
    plan.usd += machines_usd;
    traffic_usd = relayed_usd;
  }
  plan.traffic_usd += traffic_usd;
  plan.usd += traffic_usd;
}

// No shard runs on a spot machine, because shard 0 stores the checkpoints. No MPI rank does either,
// because losing a rank ends the job.
std::optional<PricedPlan> Pricer::Price(const Choice& choice) const {
  const Scheme& scheme = problem_.schemes[choice.scheme];
  if (scheme.serverless() != (choice.shards == 0) ||
      (scheme.serverless() && (choice.server || problem_.modes[choice.mode].mode != Mode::kSync)))
    return std::nullopt;
  if (!IsAvailable(choice) ||
      (!choice.server && (choice.spot || choice.shards > MachinesFor(choice))) ||
      !FitsInMemory(choice))
    return std::nullopt;
  return PriceWith(choice, ModeEffectsOf(choice), scheme.cost,
                   ServersOf(choice, choice.server ? &problem_.machines[*choice.server] : nullptr),
                   scheme.exchange);
}

std::optional<PricedPlan> Pricer::Bound(const Choice& choice, Undecided undecided) const {
  if (!IsAvailable(choice)) return std::nullopt;
  std::optional<PricedPlan> bound =
      least_.contains(ExchangeType::kServer) ? BoundWithServers(choice, undecided) : std::nullopt;
  if (undecided != Undecided::kMode || choice.spot) return bound;
  Choice peers = choice;
  peers.shards = 0;
  const ModeEffects sync{{}, Mode::kSync, problem_.work[choice.workers].steps};
  for (const auto& [exchange, cost] : least_) {
    if (exchange == ExchangeType::kServer) continue;
    const PricedPlan plan =
        PriceWith(peers, sync, cost, ServersOf(peers, nullptr), exchange).value();
    if (!bound) bound = plan;
    bound->seconds = std::min(bound->seconds, plan.seconds);
    bound->usd = std::min(bound->usd, plan.usd);
  }
  return bound;
}

std::optional<PricedPlan> Pricer::BoundWithServers(const Choice& choice,
                                                   Undecided undecided) const {
  Choice workers_only = choice;
  workers_only.shards = 0;
  if (undecided == Undecided::kShards && !FitsInMemory(workers_only)) return std::nullopt;
  if (undecided != Undecided::kServer) workers_only.shards = 1;
  Servers servers =
      ServersOf(undecided == Undecided::kServer ? choice : workers_only, &best_server_);
  if (undecided != Undecided::kServer) {
    // Assume the largest number of shards for the price of one. Workers on demand could host the
    // shards, so for them also assume that shards are free and that some traffic stays local.
    Topology& topology = servers.topology;
    topology.shards = problem_.shard_counts.back();
    topology.one_header = true;
    if (!choice.spot) {
      servers.usd_per_hour = servers.usd_per_relay_hour = 0;
      servers.remote_share = 1 - 1.0 / MachinesFor(choice);
      const double remote_workers =
          1 - std::min(topology.workers_per_machine / choice.workers, 1.0);
      topology.worker_link =
          remote_workers > 0 ? topology.worker_link / servers.remote_share : HUGE_VAL;
      topology.shard_link = remote_workers > 0 ? topology.shard_link / remote_workers : HUGE_VAL;
      if (remote_workers == 0) topology.round_trip = 0;
    }
  }
  if (undecided != Undecided::kMode)
    return PriceWith(choice, ModeEffectsOf(choice), problem_.schemes[choice.scheme].cost, servers);
  // Assume the largest window of any mode. If async is allowed, also assume that no worker waits
  // for another's evaluation or interruption.
  ModeEffects best_case{{Mode::kSsp}, Mode::kSync, problem_.work[choice.workers].steps};
  for (const ConsistencySpec& mode : problem_.modes) {
    best_case.consistency.staleness =
        std::max(best_case.consistency.staleness, mode.most_window() - 1);
    if (mode.mode == Mode::kAsync) best_case.mode = mode.mode;
  }
  return PriceWith(choice, best_case, least_.at(ExchangeType::kServer), servers);
}

}  // namespace weir
