// One optimizer step as plain numbers, which kernels on any device take by value.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/any_device.h"

namespace weir {

struct OptimizerSpec;

// What a step found under its guard.
struct StepSums {
  double loss = 0;
  double gradient_squares = 0;
  double queued_seconds = 0;  // for which the caller waited on the device's earlier work

  WEIR_ANY_DEVICE bool finite() const {
    return fabs(loss) < HUGE_VAL && gradient_squares < HUGE_VAL;
  }
};

// Two sums on the device that decide a step there, so that the host need not wait for them. Unless
// both are finite, the step touches nothing. A null sum counts as zero.
struct StepGuard {
  const double* loss = nullptr;
  double* gradient_squares = nullptr;  // set to zero afterwards
  double clip_norm = 0;                // if positive, replaces gradient_scale to keep this norm
  double known_squares = 0;            // of the tensors that gradient_squares leaves out

  WEIR_ANY_DEVICE StepSums Read() const {
    return {loss != nullptr ? *loss : 0,
            known_squares + (gradient_squares != nullptr ? *gradient_squares : 0)};
  }
};

// For each weight w, in this order. A line is skipped if the block lacks its array.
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
// A script runs its own optimizer, on the lookahead. Its blocks have no gradient, and instead
//
//   residual = residual + moved_share x (lookahead - (weights + residual))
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
  bool clear_gradient = false;  // leave zeros behind, for a gradient that is a running sum
  StepGuard guard;
  float moved_share = 0;
  float exact_share = 0;  // the moved_share of exact blocks

  // As torch.nn.utils.clip_grad_norm_.
  WEIR_ANY_DEVICE void Clip(const StepSums& sums) {
    if (guard.clip_norm > 0)
      gradient_scale =
          static_cast<float>(fmin(guard.clip_norm / (sqrt(sums.gradient_squares) + 1e-6), 1.0));
  }
};

// Step `number`, from 1, of PyTorch's optimizer of that type, at learning rate `rate`.
OptimizerStep MakeOptimizerStep(const OptimizerSpec& spec, int64_t number, double rate);

// The step that adds `share` x gradient to the residual, for workers that push gradients.
inline OptimizerStep PassGradient(float share) { return {.rate = -share}; }

}  // namespace weir
