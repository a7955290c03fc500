// The hardware's energy counters. docs/energy.md says what they cover.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weir {

struct EnergyCounter {
  uint64_t id = 0;  // the same in every process that sees this hardware, and never 0
  bool gpu = false;
  // Returns the joules used since the last call, or since the counter was opened. Call it at least
  // once a minute, so that the hardware counter does not wrap twice between calls.
  std::function<double()> read;
};

// Returns one counter that sums the readable RAPL zones of CPU packages and their memory in the
// folder `powercap`. Returns no counter if there are no such zones.
std::vector<EnergyCounter> OpenRapl(const std::string& powercap);

// Returns one counter for each GPU that reports its energy through the NVML in `library`.
std::vector<EnergyCounter> OpenNvml(const std::string& library);

// Returns the RAPL and NVML counters from their usual locations. The environment variable
// WEIR_POWERCAP overrides the RAPL folder.
std::vector<EnergyCounter> OpenEnergyCounters();

}  // namespace weir
