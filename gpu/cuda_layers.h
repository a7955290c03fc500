#pragma once

#include <memory>

#include "gpu/cuda_device.h"

namespace weir {

// A convolution takes as many rows at once as fit in this much scratch, and at least one.
inline constexpr int64_t kConvScratchValues = int64_t{1} << 26;

// Layer kernels on cuBLAS. `device` must outlive them. Without `tensor_cores` for TF32 and
// bfloat16, every product is in float32.
StatusOr<std::unique_ptr<LayerKernels>> OpenCudaLayers(CudaDevice& device, bool tensor_cores,
                                                       int64_t scratch_values = kConvScratchValues);

}  // namespace weir
