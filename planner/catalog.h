// Machines for rent. docs/planning.md describes the file.
#pragma once

#include <optional>

#include "planner/roofline.h"

namespace weir {

struct Machine {
  std::string name;
  double vcpus = 1;
  double memory_bytes = 0;
  int gpus = 0;
  DeviceSheet gpu;
  double usd_per_hour = 0;
  std::optional<double> spot_usd_per_hour;
  double speed = 1;  // of one vCPU, over the profiled machine's
  // Where these are empty, the market's hold.
  std::optional<double> link;
  std::optional<double> interruptions_per_hour;
};

struct Catalog {
  std::vector<Machine> machines;
  std::vector<std::string> unknown_gpus;  // whose machines are left out
};

StatusOr<Catalog> ReadCatalog(const std::string& path);

inline double BytesPerSecond(double mbit) { return mbit * 1e6 / 8; }

}  // namespace weir
