#include "planner/roofline.h"

#include <cmath>

namespace weir {

double EfficientBatch(const LayerLoad& load, const DeviceSheet& device, Precision precision) {
  constexpr double kSlack = 1.05;
  const Roofline fixed = RooflineOf(load, 0, device, precision);
  const Roofline each = RooflineOf(
      {.flops = {load.flops.per_sample}, .bytes = {load.bytes.per_sample}}, 0, device, precision);
  const double allowed = kSlack * each.seconds();
  if (allowed == 0) return 1;
  return std::ceil(std::max({1.0, fixed.compute_seconds / (allowed - each.compute_seconds),
                             fixed.memory_seconds / (allowed - each.memory_seconds)}));
}

}  // namespace weir
