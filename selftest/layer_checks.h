// The layer kernels beside plain float64 references. An error is measured as by Difference. A
// failure of the device throws.
#pragma once

#include "selftest/probe.h"

namespace weir {

// The three products of a dense layer, and its bias's gradient.
double ProductError(const TrainingDevice& device, DenseShape shape);
// Its bound, for sides of up to a few hundred.
double ProductLimit(Precision precision);

// The same for conv1d.
double ConvError(const TrainingDevice& device, ConvShape shape);

// For inputs within plus or minus `scale`.
double ActivationError(const TrainingDevice& device, Activation activation, float scale);

// The loss of a model with 23 inputs and three outputs, and its gradient against finite
// differences. Infinite if the tensors are not announced from the last to the first.
double GradientError(TrainingDevice& device, const ModelSpec& model);

}  // namespace weir
