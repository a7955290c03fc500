#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace weir::sim {

struct ChaosResult {
  std::string failure;             // with the simulation's log; empty if every promise held
  std::set<std::string> paths;     // the recovery paths that the job took
  std::set<std::string> settings;  // what the seed drew
};

// Runs one seeded job through crashes, freezes, partitions, delays and duplicates, under an Audit.
// Once the faults stop, the job has to finish. A job across `regions` has relays, which suffer the
// same faults, and may have `staleness: auto`.
ChaosResult RunChaos(uint64_t seed, bool scripted, bool regions = false, bool tables = false);

}  // namespace weir::sim
