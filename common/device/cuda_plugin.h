// What the CUDA plug-in exports. It is built with the program and loaded at run time, so one
// package serves machines that have no CUDA libraries.
#pragma once

#include "common/device/device.h"

namespace weir {

struct CudaPlugin {
  int cuda_version;  // that it was built with, as 1000 x major + 10 x minor
  int (*count)();
  StatusOr<TrainingDevice> (*open)(int index);
};

inline constexpr const char* kCudaPluginFile = "libweir_cuda.so";  // in ../lib from the program
inline constexpr const char* kCudaPluginSymbol = "kWeirCudaPlugin";

}  // namespace weir
