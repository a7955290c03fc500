// One optimizer step as plain numbers, which kernels on any device take by value.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/any_device.h"

namespace weir {

struct OptimizerSpec;

// The values of a StepGuard's sums, as a step read them.
struct StepSums {
  double loss = 0;
  double gradient_squares = 0;
  double queued_seconds = 0;  // how long the caller waited for the device's earlier work

  WEIR_ANY_DEVICE bool finite() const {
    return fabs(loss) < HUGE_VAL && gradient_squares < HUGE_VAL;
  }
};

// Points to two sums in device memory. The device itself decides from them whether to skip a step,
// so the host need not wait for them. If either is not finite, the step changes no block. A null
// pointer counts as a sum of zero.
struct StepGuard {
  const double* loss = nullptr;
  double* gradient_squares = nullptr;  // the step resets this sum to zero
  double clip_norm = 0;                // if positive, the gradient is clipped to this norm
  double known_squares = 0;            // the squares of the tensors that gradient_squares omits

  WEIR_ANY_DEVICE StepSums Read() const {
    return {loss != nullptr ? *loss : 0,
            known_squares + (gradient_squares != nullptr ? *gradient_squares : 0)};
  }
};

// The coefficients of one optimizer step. Kernels compute these lines, in order, for each weight w.
// They skip a line if the block does not have the array that it uses.
//
//   g        = gradient_scale x gradient + coupled_decay x w
//   squares  = square_decay x squares + square_gain x g x g
//   Adam:      momentum = momentum_decay x momentum + momentum_gain x g
//              d = momentum x momentum_correction
//   others:    d = g
//   d        = d / (sqrt(squares) x square_correction + eps)
//   not Adam:  momentum = momentum_decay x momentum + d
//              d = nesterov ? d + momentum_decay x momentum : momentum
//   residual = residual - rate x (d + decoupled_decay x w)
//
// A script runs its own optimizer on the local weights. Its blocks have no gradient, and kernels
// compute this instead:
//
//   residual = residual + moved_share x (local_weights - (weights + residual))
struct OptimizerStep {
  float rate = 0;
  float gradient_scale = 1;
  float coupled_decay = 0;
  float decoupled_decay = 0;
  float momentum_decay = 0;
  float momentum_gain = 1;
  float momentum_correction = 1;
  float square_decay = 1;
  float square_gain = 1;
  float square_correction = 1;
  float eps = 0;
  bool adam = false;
  bool nesterov = false;
  bool clear_gradient = false;  // zeroes the gradient after use, for one that is a running sum
  StepGuard guard;
  float moved_share = 0;
  float exact_share = 0;  // the moved_share of exact blocks

  // Replaces gradient_scale so that the gradient is clipped as by torch.nn.utils.clip_grad_norm_.
  WEIR_ANY_DEVICE void Clip(const StepSums& sums) {
    if (guard.clip_norm > 0)
      gradient_scale =
          static_cast<float>(fmin(guard.clip_norm / (sqrt(sums.gradient_squares) + 1e-6), 1.0));
  }
};

// Returns step `number`, counted from 1, of the matching PyTorch optimizer at learning rate `rate`.
OptimizerStep MakeOptimizerStep(const OptimizerSpec& spec, int64_t number, double rate);

// Returns the step that adds `share` x gradient to the residual. Workers use it to push gradients
// when the optimizer runs on the shards.
inline OptimizerStep PassGradient(float share) { return {.rate = -share}; }

}  // namespace weir
