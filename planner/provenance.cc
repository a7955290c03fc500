#include "planner/provenance.h"

#include "common/base/text.h"
#include "planner/gpus.h"

namespace weir {
namespace {

// docs/benchmarks.md compares predictions with real runs of up to this many workers.
constexpr int kCheckedWorkers = 8;

void NoteWorkers(const Problem& problem, const Machine& machine, Provenance& provenance) {
  const Profile& profile = problem.profile;
  if (machine.gpus == 0) {
    provenance.assumed.push_back(fmt::format(
        "a vCPU of {} is {:g} times as fast as a profiled thread", machine.name, machine.speed));
    if (machine.vcpus != static_cast<double>(profile.threads))
      provenance.extrapolated.push_back(fmt::format("a worker's speed, from {} thread{} to {:g}",
                                                    profile.threads, profile.threads > 1 ? "s" : "",
                                                    machine.vcpus));
    return;
  }
  const std::optional<DeviceSheet> profiled =
      profile.on_gpu() ? RecogniseGpu(profile.device) : std::nullopt;
  if (profiled && profiled->name == machine.gpu.name) return;
  provenance.data_sheets.push_back(
      profiled
          ? fmt::format("the speed of {} over that of {}", machine.gpu.name, profiled->name)
          : fmt::format(
                "the speed of {}, as a roofline, which real steps may well miss; profile on one",
                machine.gpu.name));
}

}  // namespace

void NoteSources(const Problem& problem, const PricedPlan& plan, Provenance& provenance) {
  const Choice& choice = plan.choice;
  const Machine& machine = problem.machines[choice.machine];
  const Market& market = problem.market;
  provenance.data_sheets.emplace_back("prices, vCPUs and memory, from the catalog");
  NoteWorkers(problem, machine, provenance);
  (machine.link ? provenance.data_sheets : provenance.assumed)
      .push_back(fmt::format("links of {:g} Mbit/s",
                             machine.link.value_or(market.link) / BytesPerSecond(1)));
  provenance.assumed.push_back(fmt::format(
      "a round trip of {:g} ms; {} to start a machine; {}",
      1e3 * market.RoundTripFor(plan.machines), HumanSeconds(market.start_seconds),
      market.zones > 1 ? fmt::format("{} zones at ${:g} a GB", market.zones, market.usd_per_gb)
                       : "one zone"));
  if (const int regions = std::min(market.regions, plan.machines); regions > 1) {
    provenance.assumed.push_back(fmt::format(
        "workers in {} regions at ${:g} a GB, and the shards in the first; updates that are many "
        "steps late need no more steps than those that are one step late",
        regions, market.region_usd_per_gb));
  }
  if (choice.shards == 0)
    provenance.assumed.emplace_back(
        "the machines have Open MPI and a network that you trust, and none is lost; --exchanges "
        "server does without");
  if (choice.spot) {
    (machine.interruptions_per_hour ? provenance.data_sheets : provenance.assumed)
        .push_back(
            fmt::format("{:g} interruptions a machine and hour",
                        machine.interruptions_per_hour.value_or(market.interruptions_per_hour)));
  }
  NoteExtrapolations(problem, choice.workers, problem.schemes[choice.scheme].cost.compression,
                     provenance);
}

void NoteExtrapolations(const Problem& problem, int workers, const CompressionSpec& compression,
                        Provenance& provenance) {
  const double batch = problem.work[workers].batch;
  const auto profiled = static_cast<double>(problem.profile.batch_size);
  if (problem.profile.compute_seconds.per_sample > 0 &&
      (batch > profiled || 4 * batch + 4 <= profiled))
    provenance.extrapolated.push_back(
        fmt::format("a step's time, from a batch of {} to {}", profiled, batch));
  if (!problem.profile.Covers(compression))
    provenance.extrapolated.push_back("the costs of " + CompressionName(compression));
  if (workers > kCheckedWorkers)
    provenance.extrapolated.push_back(fmt::format(
        "{} workers, where the model has been checked with up to {}", workers, kCheckedWorkers));
}

}  // namespace weir
