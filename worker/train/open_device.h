#pragma once

#include <optional>
#include <string>

#include "common/params/device/device.h"

namespace weir {

struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  std::optional<int> index;  // of the GPU

  // Reads cpu, auto, auto:N, cuda or cuda:N.
  static StatusOr<DeviceChoice> Parse(const std::string& text);
};

// kAuto takes a GPU if one works and the CPU otherwise; kCuda never falls back.
StatusOr<TrainingDevice> OpenDevice(const DeviceChoice& choice, int threads);

// The GPUs that the CUDA plug-in sees; 0 if there is no plug-in, driver or GPU.
int CountGpus();

}  // namespace weir
