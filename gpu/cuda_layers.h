#pragma once

#include <memory>

#include "gpu/cuda_device.h"

namespace weir {

// A convolution processes as many samples at once as fit in this many floats of scratch memory, but
// always at least one.
inline constexpr int64_t kConvScratchValues = int64_t{1} << 26;

// Returns layer kernels that use cuBLAS for their matrix products. `device` must outlive them.
// `tensor_cores` says whether the GPU supports TF32 and bfloat16. Without it, every product is
// computed in float32.
StatusOr<std::unique_ptr<LayerKernels>> OpenCudaLayers(CudaDevice& device, bool tensor_cores,
                                                       int64_t scratch_values = kConvScratchValues);

}  // namespace weir
