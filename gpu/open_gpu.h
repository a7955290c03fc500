#pragma once

#include "gpu/cuda_device.h"

namespace weir {

int CountCudaDevices();

struct Gpu {
  std::unique_ptr<CudaDevice> device;
  bool tensor_cores;  // for TF32 and bfloat16
};

// Selects the GPU for this thread. One that is too old for the kernels fails here.
StatusOr<Gpu> OpenGpu(int index);

}  // namespace weir
