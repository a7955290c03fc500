// The roofline model of a step's time, as in Hestness et al., "Beyond human-level accuracy" (PPoPP
// 2019). A step is limited either by the device's arithmetic or by its memory bandwidth.
#pragma once

#include <array>

#include "planner/workload.h"

namespace weir {

// A device's peak figures, from its data sheet.
struct DeviceSheet {
  std::string name;
  std::array<double, 3> flops{};  // FLOPs per second, indexed by Precision
  double bytes_per_second = 0;
  double memory_bytes = 0;  // 0 if it is unknown
};

// The shares of those peaks that real kernels are assumed to reach.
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

// Returns the smallest batch whose time per sample is within 5% of the best that any batch reaches.
double EfficientBatch(const LayerLoad& load, const DeviceSheet& device, Precision precision);

}  // namespace weir
