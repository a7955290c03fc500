#pragma once

#include <cuda_runtime.h>

#include "common/job/description.h"

namespace weir {

// Returns activation(x). A NaN stays a NaN.
__device__ inline float Activated(Activation activation, float x) {
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kSigmoid) return 1 / (1 + expf(-x));
  return activation == Activation::kTanh ? tanhf(x) : x;
}

}  // namespace weir
