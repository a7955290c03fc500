// Small simulated jobs, and what should hold when they end.
#pragma once

#include "tests/sim/simulation.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {

using sim::Simulation;

inline Simulation Simulate(const std::vector<std::string>& overrides, int64_t samples,
                           uint64_t seed = 1,
                           std::optional<Simulation::Disks> disks = std::nullopt) {
  const Job job = SmallJob(overrides);
  return {job, SmallData(job, samples).manifest, seed, std::move(disks)};
}

// Checks that every process that was not killed has succeeded, and that each replica is the model.
inline void CheckEnded(Simulation& simulation) {
  INFO(simulation.log);
  for (int shard = 0; shard < simulation.job.cluster.shards; ++shard)
    Must(simulation.server(shard).outcome.value());
  const std::vector<float> model = simulation.Weights();
  for (size_t index = 0; index < simulation.workers.size(); ++index) {
    const sim::Worker& worker = simulation.workers[index];
    if (!worker.outcome || worker.told_to_leave) continue;
    Must(*worker.outcome);
    CHECK((simulation.Read(index, &TensorView::job_weights) == model));
  }
}

// How often each position was trained on.
inline std::vector<int> Uses(Simulation& simulation) {
  std::vector<int> uses(simulation.coordinator().status().total_samples);
  for (const sim::Worker& worker : simulation.workers) {
    for (const Lease& lease : worker.leases) {
      for (int64_t i = 0; i < lease.count; ++i) ++uses.at(lease.begin + i);
    }
  }
  return uses;
}

inline bool Says(const std::optional<Status>& outcome, const std::string& text) {
  UNSCOPED_INFO((outcome ? Reason(*outcome) : "it has not ended"));
  return outcome && Reason(*outcome).find(text) != std::string::npos;
}

}  // namespace weir
