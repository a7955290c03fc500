// What the CUDA plug-ins export. They are built with the program and loaded at run time, so one
// package serves machines that have no CUDA libraries.
#pragma once

#include "common/params/device/device.h"

namespace weir {

struct CudaPlugin {
  int cuda_version;  // that it was built with, as 1000 x major + 10 x minor
  int (*count)();
  StatusOr<TrainingDevice> (*open)(int index);
};

inline constexpr const char* kCudaPluginSymbol = "kWeirCudaPlugin";

// The second has no layer kernels, and so needs no library but the driver.
inline constexpr const char* kCudaPluginFile = "libweir_cuda.so";
inline constexpr const char* kCudaDeltaPluginFile = "libweir_cuda_delta.so";

bool HasCudaDriver();
// Fails if the file or the driver is missing, or the driver is too old.
StatusOr<const CudaPlugin*> LoadCudaPlugin(const std::string& path);

}  // namespace weir
