// The interface of the CUDA plug-ins. They are built with the program but loaded at run time, so
// the same package also works on machines that have no CUDA libraries.
#pragma once

#include "common/params/device/device.h"

namespace weir {

struct CudaPlugin {
  int cuda_version;  // the version that it was built with, as 1000 x major + 10 x minor
  // `count` returns the number of GPUs, and `open` opens one for the calling thread. `threads` do
  // the host's part of the work, and 0 lets the device choose their number.
  int (*count)();
  StatusOr<TrainingDevice> (*open)(int index, int threads);
};

inline constexpr const char* kCudaPluginSymbol = "kWeirCudaPlugin";

// The first plug-in has all kernels and needs cuBLAS. The second has no layer kernels, so it needs
// only the driver.
inline constexpr const char* kCudaPluginFile = "libweir_cuda.so";
inline constexpr const char* kCudaDeltaPluginFile = "libweir_cuda_delta.so";

bool HasCudaDriver();
// Loads a plug-in, which stays loaded until the process ends. Fails if the file or the driver is
// missing, or if the driver is too old.
StatusOr<const CudaPlugin*> LoadCudaPlugin(const std::string& path);

}  // namespace weir
