// The kernels of the exchange, shared by shards and workers. They own none of the model: each call
// takes a table of pointers into device memory, and the stream to work on.
#pragma once

#include <cstdint>
#include <span>

#include "common/base/status.h"
#include "common/params/device/block_arrays.h"
#include "common/params/device/optimizer_step.h"

namespace weir {

// A cudaStream_t on a GPU, where null is the default stream. The CPU ignores it.
using Stream = void*;

// target += sign x delta, by one float32 addition an entry on every device.
struct Addition {
  float* target;
  const Delta* delta;                     // on the host
  float sign;                             // 1 or -1
  CandidateSet* candidate_set = nullptr;  // the block's, if the target is its residual
};

// Calls come from one thread at a time. Device::Wait reports their failures.
class DeltaKernels {
 public:
  virtual ~DeltaKernels() = default;

  // Allocates now what releasing and applying these blocks will need.
  virtual Status Reserve(std::span<const BlockArrays> blocks) = 0;

  // For each block: runs the optimizer into the residual, moves what the rule selects from the
  // residual to the block's delta, and updates its stats. Returns when those are on the host,
  // and all earlier work on the stream is done. Sums that are not finite mean that nothing changed.
  virtual StatusOr<StepSums> Compress(std::span<const BlockArrays> blocks,
                                      const OptimizerStep& step, std::span<Delta> deltas,
                                      std::span<BlockStats> stats, Stream stream) = 0;

  // The targets must not overlap. The deltas may be reused as soon as this returns.
  virtual void Apply(std::span<const Addition> additions, Stream stream) = 0;

  // *total += the sum of the values' squares. Both are on the device. It may be put off until the
  // next release, wait or download, and the values must not change before that.
  virtual void AddSquares(const float* values, size_t count, double* total, Stream stream) = 0;
};

}  // namespace weir
