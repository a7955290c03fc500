#pragma once

#include "gpu/cuda_device.h"

namespace weir {

// Returns the number of visible GPUs, or 0 if CUDA fails.
int CountCudaDevices();

struct Gpu {
  std::unique_ptr<CudaDevice> device;
  bool tensor_cores;  // true if the GPU has tensor cores for TF32 and bfloat16
};

// Opens a GPU and selects it for this thread. Fails if the GPU is too old to run the kernels.
StatusOr<Gpu> OpenGpu(int index, int threads = 1);

}  // namespace weir
