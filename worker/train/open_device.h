#pragma once

#include <optional>
#include <string>

#include "common/params/device/device.h"

namespace weir {

// The value of the --device flag.
struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  std::optional<int> index;  // which GPU to use

  // Reads cpu, auto, auto:N, cuda or cuda:N.
  static StatusOr<DeviceChoice> Parse(const std::string& text);
};

// kAuto opens a GPU if one works, and otherwise the CPU. kCuda fails if the GPU cannot be opened.
StatusOr<TrainingDevice> OpenDevice(const DeviceChoice& choice, int threads);

// Returns the number of GPUs that the CUDA plug-in sees, or 0 if there is no plug-in or driver.
int CountGpus();

}  // namespace weir
