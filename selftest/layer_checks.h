// Compares a device's layer kernels with simple float64 references. Each function named *Error
// returns an error as Difference measures it. A failure of the device throws an exception.
#pragma once

#include "selftest/probe.h"

namespace weir {

// Checks the three matrix products of a dense layer, and the gradient of its bias.
double ProductError(const TrainingDevice& device, DenseShape shape);
// The largest acceptable ProductError, for matrices with up to a few hundred rows and columns.
double ProductLimit(Precision precision);

// Checks the outputs and all gradients of a conv1d layer.
double ConvError(const TrainingDevice& device, ConvShape shape);

// Checks an activation on inputs between -scale and scale.
double ActivationError(const TrainingDevice& device, Activation activation, float scale);

// Checks the loss of a model with 23 inputs and three outputs, and checks its gradient against
// finite differences. The error is infinite unless the tensors are reported ready from the last to
// the first.
double GradientError(TrainingDevice& device, const ModelSpec& model);

}  // namespace weir
