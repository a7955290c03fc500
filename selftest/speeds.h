// Times a device's kernels beside its own copy, and a step beside its own bare product. A failure
// of the device throws.
#pragma once

#include "common/base/json.h"
#include "common/params/device/device.h"

namespace weir {

struct SpeedSizes {
  int64_t values;  // in each array of a streaming kernel; far more than the caches hold
  int64_t batch;
  int64_t units;   // in each of the step's five hidden layers
  double seconds;  // to spend on each figure
};

// The model is bench/wide.yaml's, with a batch of 1,024 on a GPU and 256 on a CPU.
SpeedSizes UsualSizes(const Device& device);

Json KernelSpeeds(TrainingDevice& opened, const SpeedSizes& sizes);
Json StepSpeed(TrainingDevice& opened, const SpeedSizes& sizes, Precision precision);

inline bool IsGpu(const Device& device) { return device.name().starts_with("cuda"); }

}  // namespace weir
