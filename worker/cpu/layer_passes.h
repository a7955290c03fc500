// The element-wise loops of the CPU's layers, vectorised for the instruction set found at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/job/description.h"

namespace weir {

// y = activation(x + bias). `bias` may be null, and y may be x.
void ActivateValues(Activation activation, size_t count, const float* x, const float* bias,
                    float* y);

// Multiplies `gradient` by the activation's derivative at the point where its output is y.
void MultiplyBySlope(Activation activation, size_t count, const float* y, float* gradient);

// Rounds to nearest, with ties to even. A NaN stays a NaN.
void RoundToBf16(size_t count, const float* in, uint16_t* out);

// out[c * out_stride + r] = in[r * in_stride + c]
void Transpose(size_t rows, size_t columns, const float* in, size_t in_stride, float* out,
               size_t out_stride);

}  // namespace weir
