#pragma once

#include <memory>

#include "gpu/cuda_device.h"

namespace weir {

// Layer kernels on cuBLAS. `device` must outlive them.
StatusOr<std::unique_ptr<LayerKernels>> OpenCudaLayers(CudaDevice& device);

}  // namespace weir
