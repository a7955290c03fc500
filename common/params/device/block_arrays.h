// The arrays and statistics of one block, in the form that kernels take.
#pragma once

#include <cstdint>

#include "common/params/codec/delta.h"

namespace weir {

struct CandidateSet;

// Pointers to one block's arrays on the device, each of `size` floats. It owns none of them. All
// but `weights` and `residual` may be null.
struct BlockArrays {
  uint32_t size = 0;
  Rule rule;
  float* weights = nullptr;
  float* residual = nullptr;
  float* gradient = nullptr;  // if null, the optimizer does not run
  float* momentum = nullptr;
  float* squares = nullptr;
  // The weights at which the gradient was computed, which weight decay also uses. If this is null,
  // `weights` serves instead. Compress sets it to weights + residual, using the residual from
  // before the delta is subtracted.
  float* local_weights = nullptr;
  bool exact = false;  // if true, OptimizerStep::exact_share replaces moved_share
  // The candidate set of the residual, or null. It is in host memory, and only the CPU uses it.
  CandidateSet* candidate_set = nullptr;
};

struct BlockStats {
  // The least magnitude that Compress selected. The next Compress starts its search from this
  // value, which affects how long the search takes but never its result.
  float threshold = 0;
  // The sum of the squares of what remains in the residual. If it is not finite, training has
  // diverged and the block's delta means nothing.
  double residual_squares = 0;
  // With a dense rule, about the sum of the squares of the delta.
  double dense_squares = 0;
  // On a CPU, the next search starts this fraction below the threshold.
  float margin = 0.1F;
};

}  // namespace weir
