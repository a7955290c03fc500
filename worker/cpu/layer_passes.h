// The element-wise loops of the CPU's layers, vectorised for the instruction set found at run time.
#pragma once

#include <cstddef>

#include "common/model/description.h"

namespace weir {

// y = activation(x + bias). `bias` may be null, and y may be x.
void ActivateValues(Activation activation, size_t count, const float* x, const float* bias,
                    float* y);

// gradient *= the activation's slope where its output is y.
void MultiplyBySlope(Activation activation, size_t count, const float* y, float* gradient);

}  // namespace weir
