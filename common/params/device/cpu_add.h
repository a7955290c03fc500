// Adds deltas to arrays in host memory, on the calling thread.
#pragma once

#include <span>

#include "common/params/device/delta_kernels.h"

namespace weir {

// For a target that is probably not in the cache.
void Add(const Addition& addition);

// For many deltas to one block. Call ReadIntoCache once, and then AddToCached for each delta.
void ReadIntoCache(std::span<const float> values);
void AddToCached(const Delta& delta, float* target);

// See DeltaKernels::ShrinkResiduals.
void ShrinkResidual(const BlockArrays& block, float kept);

}  // namespace weir
