#pragma once

#include <memory>

#include "gpu/cuda_device.h"

namespace weir {

// Layer kernels on cuBLAS. `device` must outlive them. Without `tensor_cores` for TF32 and
// bfloat16, every product is in float32.
StatusOr<std::unique_ptr<LayerKernels>> OpenCudaLayers(CudaDevice& device, bool tensor_cores);

}  // namespace weir
