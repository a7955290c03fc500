// The kernels that produce and apply deltas, which both shards and workers use. They own no part of
// the model. Each call takes a table of pointers into device memory and the stream to work on.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "common/base/status.h"
#include "common/params/device/block_arrays.h"
#include "common/params/device/optimizer_step.h"

namespace weir {

// A cudaStream_t on a GPU, where null is the default stream. The CPU ignores it.
using Stream = void*;

// Describes target += sign x delta. Every device does it with one float32 addition for each entry,
// so all devices get the same bits.
struct Addition {
  float* target;
  const Delta* delta;                     // on the host
  float sign;                             // 1 or -1
  CandidateSet* candidate_set = nullptr;  // the block's set, if the target is its residual
};

// Lets the caller of Compress use the first blocks' deltas while the later ones are selected.
struct EarlyParts {
  std::span<const size_t> ends;  // ascending, and each less than the number of blocks
  // Called for each end in turn with the deltas before it, once they and their stats are filled in,
  // unless the step is skipped. It may use the device's host threads, and nothing else of it.
  std::function<void(std::span<const Delta> ready)> on_ready;
};

// One thread at a time may call these methods. Device::Wait reports failures of the kernels.
class DeltaKernels {
 public:
  virtual ~DeltaKernels() = default;

  // Allocates the scratch memory that Compress and Apply will need for these blocks.
  virtual Status Reserve(std::span<const BlockArrays> blocks) = 0;

  // The bytes of device memory that Reserve allocates for these blocks.
  virtual size_t ScratchBytes(std::span<const BlockArrays> blocks) const = 0;

  // For each block, runs the optimizer and adds its result to the residual, moves the entries that
  // the block's rule selects from the residual to the block's delta, and updates the block's stats.
  // `deltas` and `stats` have one element for each block. It returns once they are filled in on the
  // host and all earlier work on the stream has finished. If the returned sums are not finite, the
  // step was skipped and no block changed.
  StatusOr<StepSums> Compress(std::span<const BlockArrays> blocks, const OptimizerStep& step,
                              std::span<Delta> deltas, std::span<BlockStats> stats, Stream stream) {
    return CompressInParts(blocks, step, deltas, stats, {}, stream);
  }
  virtual StatusOr<StepSums> CompressInParts(std::span<const BlockArrays> blocks,
                                             const OptimizerStep& step, std::span<Delta> deltas,
                                             std::span<BlockStats> stats, const EarlyParts& early,
                                             Stream stream) = 0;

  // Applies the additions, whose targets must not overlap. The caller may reuse the deltas as soon
  // as this returns. A delta that adjacent additions share goes to the device only once.
  virtual void Apply(std::span<const Addition> additions, Stream stream) = 0;

  // Multiplies each block's residual by `kept`, and changes its local weights, if it has any, by as
  // much as the residual. Every device gets the same bits.
  virtual void ShrinkResiduals(std::span<const BlockArrays> blocks, float kept, Stream stream) = 0;

  // Adds the sum of the squares of `values` to *total. Both are on the device. The work may be
  // deferred until the next Compress, Device::Wait or Device::Download, and the values must not
  // change before then.
  virtual void AddSquares(const float* values, size_t count, double* total, Stream stream) = 0;
};

}  // namespace weir
