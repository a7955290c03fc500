// The catalog of machine types that can be rented. docs/planning.md describes its file.
#pragma once

#include <algorithm>
#include <optional>

#include "planner/roofline.h"

namespace weir {

// One machine type. It runs one worker for each GPU, or a single worker if it has no GPU.
struct Machine {
  std::string name;
  double vcpus = 1;
  double memory_bytes = 0;
  int gpus = 0;
  DeviceSheet gpu;
  double usd_per_hour = 0;
  std::optional<double> spot_usd_per_hour;
  double speed = 1;  // the speed of one vCPU, relative to a thread of the profiled machine
  // If one of these is empty, the value in Market applies. `link` is in bytes per second.
  std::optional<double> link;
  std::optional<double> interruptions_per_hour;

  // The speed of a shard that has this machine to itself. Two vCPUs count as one core. Each core
  // after the first adds 0.7, up to four cores, where memory is taken to be the limit.
  double ShardSpeed() const { return speed * (1 + 0.7 * std::clamp(vcpus / 2 - 1, 0.0, 3.0)); }
};

struct Catalog {
  std::vector<Machine> machines;
  // The GPUs whose peak figures are unknown. Their machines are not in `machines`.
  std::vector<std::string> unknown_gpus;
  // The same for the GPUs that this build has no kernels for.
  std::vector<std::string> unsupported_gpus;
};

// Fails as bad input, with the line and column of the first wrong cell.
StatusOr<Catalog> ReadCatalog(const std::string& path);

inline double BytesPerSecond(double mbit) { return mbit * 1e6 / 8; }

}  // namespace weir
