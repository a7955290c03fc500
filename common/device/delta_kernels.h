// The kernels of the exchange, shared by shards and workers. They own none of the model: each call
// takes a table of pointers into device memory, and the stream to work on.
#pragma once

#include <cstdint>
#include <span>

#include "common/codec/delta.h"
#include "common/device/optimizer_step.h"

namespace weir {

// A cudaStream_t on a GPU, where null is the default stream. The CPU ignores it.
using Stream = void*;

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
  float* lookahead = nullptr;
};

struct BlockStats {
  // The least magnitude selected. Release starts its search from the value that it finds here,
  // which changes how long the search takes but never its result.
  float threshold = 0;
  // The sum of squares left in the residual. If it is not finite, training has diverged and the
  // block's delta means nothing.
  double residual_squares = 0;
};

// target += sign x delta, by one float32 addition an entry on every device.
struct Addition {
  float* target;
  const Delta* delta;  // on the host
  float sign;          // 1 or -1
};

// Calls come from one thread at a time. Device::Wait reports their failures.
class DeltaKernels {
 public:
  virtual ~DeltaKernels() = default;

  // For each block: runs the optimizer into the residual, moves what the rule selects from the
  // residual to the block's delta, and updates its stats. Returns when those are on the host.
  virtual void Release(std::span<const BlockArrays> blocks, const OptimizerStep& step,
                       std::span<Delta> deltas, std::span<BlockStats> stats, Stream stream) = 0;

  // The targets must not overlap. The deltas may be reused as soon as this returns.
  virtual void Apply(std::span<const Addition> additions, Stream stream) = 0;

  // *total += the sum of the values' squares. Both are on the device.
  virtual void AddSquares(const float* values, size_t count, double* total, Stream stream) = 0;
};

}  // namespace weir
