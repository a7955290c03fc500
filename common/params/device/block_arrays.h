// A block as kernels see it.
#pragma once

#include <cstdint>

#include "common/params/codec/delta.h"

namespace weir {

struct CandidateSet;

// One block's arrays on the device, each of `size` floats. Only `weights` and `residual` must
// exist.
struct BlockArrays {
  uint32_t size = 0;
  Rule rule;
  float* weights = nullptr;
  float* residual = nullptr;
  float* gradient = nullptr;  // null: the optimizer does not run
  float* momentum = nullptr;
  float* squares = nullptr;
  // Where the gradient was taken, and so the w of weight decay; null means `weights`. Release
  // sets it to weights + residual, as the residual is before the delta leaves it.
  float* local_weights = nullptr;
  bool exact = false;  // it takes OptimizerStep's exact_share
  CandidateSet* candidate_set =
      nullptr;  // of the residual; on the host, and other devices ignore it
};

struct BlockStats {
  // The least magnitude selected. Release starts its search from the value that it finds here,
  // which changes how long the search takes but never its result.
  float threshold = 0;
  // The sum of squares left in the residual. If it is not finite, training has diverged and the
  // block's delta means nothing.
  double residual_squares = 0;
};

}  // namespace weir
