// The roofline of Hestness et al., "Beyond human-level accuracy" (PPoPP 2019).
#pragma once

#include <array>

#include "planner/workload.h"

namespace weir {

// A data sheet's peaks.
struct DeviceSheet {
  std::string name;
  std::array<double, 3> flops{};  // a second, by Precision
  double bytes_per_second = 0;
  double memory_bytes = 0;  // 0: unknown
};

// The shares of those that real kernels reach.
inline constexpr double kAchievedFlopsShare = 0.8;
inline constexpr double kAchievedBandwidthShare = 0.7;

struct Roofline {
  double compute_seconds = 0;
  double memory_seconds = 0;

  double seconds() const { return std::max(compute_seconds, memory_seconds); }
  const char* limit() const { return compute_seconds >= memory_seconds ? "compute" : "memory"; }
};

inline Roofline RooflineOf(const LayerLoad& load, double batch, const DeviceSheet& device,
                           Precision precision) {
  return {
      load.flops.At(batch) / (kAchievedFlopsShare * device.flops[static_cast<size_t>(precision)]),
      load.bytes.At(batch) / (kAchievedBandwidthShare * device.bytes_per_second)};
}

// The smallest batch whose time for a sample is within 5% of the best that any batch reaches.
double EfficientBatch(const LayerLoad& load, const DeviceSheet& device, Precision precision);

}  // namespace weir
