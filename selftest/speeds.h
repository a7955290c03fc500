// Compares the speed of a device's kernels with that of a plain copy on it, and the speed of a
// training step with that of a plain matrix product. A failure of the device throws an exception.
#pragma once

#include "common/base/json.h"
#include "common/params/device/device.h"

namespace weir {

struct SpeedSizes {
  int64_t values;  // the length of the kernels' arrays, far more than the caches hold
  int64_t batch;
  int64_t units;   // the width of each of the model's five hidden layers
  double seconds;  // the time to spend on each measurement
};

// Returns the sizes of the model in bench/wide.yaml, with a batch of 1,024 on a GPU and 256 on a
// CPU.
SpeedSizes UsualSizes(const Device& device);

Json KernelSpeeds(TrainingDevice& opened, const SpeedSizes& sizes);
Json StepSpeed(TrainingDevice& opened, const SpeedSizes& sizes, Precision precision);

inline bool IsGpu(const Device& device) { return !device.is_host(); }

}  // namespace weir
