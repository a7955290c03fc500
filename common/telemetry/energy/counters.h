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
  // The joules since the last call, or since the counter was opened. Call it at least once a
  // minute, so that no counter wraps twice.
  std::function<double()> read;
};

// One counter for the readable RAPL packages and their memory under `powercap`, if there are any.
std::vector<EnergyCounter> OpenRapl(const std::string& powercap);

// One for each GPU whose energy the NVML in `library` reports.
std::vector<EnergyCounter> OpenNvml(const std::string& library);

// Both, from their usual places.
std::vector<EnergyCounter> OpenEnergyCounters();

}  // namespace weir
