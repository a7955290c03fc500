// The CPU's dense loops, vectorised for the instruction set found at run time. They use no fused
// multiply-add on stored values, so every instruction set stores the same bits.
#pragma once

#include <span>

#include "common/params/device/delta_kernels.h"

namespace weir {

// Where a pass collects residual entries. Both need room for the block plus kCandidateSlack.
struct Candidates {
  uint32_t* positions;
  float* values;
};
inline constexpr size_t kCandidateSlack = 64;

struct PassResult {
  size_t candidates;
  double residual_squares;
};

// The one pass over a block: runs the optimizer if the block has a gradient, writes the
// lookahead, and collects the residual entries whose magnitude is at least `threshold`, in order.
// With `bypass_cache` the lookahead goes straight to memory, which saves reading its old lines.
PassResult DensePass(const BlockArrays& block, const OptimizerStep& step, float threshold,
                     Candidates out, bool bypass_cache = false);

// Moves the residual to `values`, apart from what rounding to bfloat16 or kLeastSent leaves.
void MoveValues(float* residual, bool bf16, std::span<float> values);

void AddValues(std::span<const float> values, float sign, float* target);
double SumSquares(std::span<const float> values);

// The instruction set in use, such as "AVX2".
const char* InstructionSet();

}  // namespace weir
