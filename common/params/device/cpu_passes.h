// The CPU's loops over whole blocks, vectorized for the instruction set found at run time. They use
// no fused multiply-add for values that they store, so every instruction set stores the same bits.
#pragma once

#include <span>

#include "common/params/device/delta_kernels.h"

namespace weir {

// The arrays in which DensePass collects large residual entries. Each must have room for the
// block's size plus kCandidateSlack.
struct Candidates {
  uint32_t* positions;
  float* values;
};
inline constexpr size_t kCandidateSlack = 64;

struct PassResult {
  // The number of entries collected, and the sum of the squares of the whole residual.
  size_t candidates;
  double residual_squares;
};

// Makes one pass over a block. It runs the optimizer if the block has a gradient, and writes the
// local weights if the block has them. It also collects, in order of position, the residual entries
// whose magnitude is at least `threshold`. With `bypass_cache` the local weights are written with
// non-temporal stores, which avoids reading their old cache lines.
PassResult DensePass(const BlockArrays& block, const OptimizerStep& step, float threshold,
                     Candidates out, bool bypass_cache = false);

// Collects, in order of position, the residual entries that have a bit in `marks`, and returns
// their number.
size_t CollectMarked(std::span<const uint64_t> marks, const float* residual, Candidates out);

// The boundary of a selection. It takes the values whose magnitude is above `magnitude`, and the
// first `ties` of those whose magnitude equals it.
struct SelectionCut {
  float magnitude;
  size_t ties;
};
// Returns the cut that takes the `count` largest values, of which there must be 1 to all. The
// values must be finite.
SelectionCut FindCut(std::span<const float> values, size_t count);

// Moves the whole residual into `values`, rounded to bfloat16 if `bf16` is set. The rounding
// errors, and entries whose magnitude is below kLeastSent, stay in the residual.
void MoveValues(float* residual, bool bf16, std::span<float> values);

// Computes target += sign x values.
void AddValues(std::span<const float> values, float sign, float* target);
double SumSquares(std::span<const float> values);

// Returns the name of the instruction set in use, such as "AVX2".
const char* InstructionSet();

}  // namespace weir
