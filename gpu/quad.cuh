// A quad is four adjacent floats. Elementwise kernels work on quads, which they load and store with
// one 16-byte access where the alignment allows it.
#pragma once

#include "gpu/launch.cuh"

namespace weir {

struct Quad {
  static constexpr uint32_t kSize = 4;
  float values[kSize];  // NOLINT(modernize-avoid-c-arrays): device code has no std::array

  __device__ float& operator[](uint32_t i) { return values[i]; }
  __device__ float operator[](uint32_t i) const { return values[i]; }
};

inline int64_t QuadsOf(int64_t count) { return (count + Quad::kSize - 1) / Quad::kSize; }

__device__ inline bool IsWholeQuad(const float* first, int64_t left) {
  return left >= Quad::kSize && reinterpret_cast<uintptr_t>(first) % sizeof(float4) == 0;
}

// Loads the four elements from index `at` of an array of `count`. Elements past the end, and all
// elements of a null array, are zero.
__device__ inline Quad Load(const float* array, int64_t at, int64_t count) {
  Quad quad{};
  if (array == nullptr) return quad;
  if (IsWholeQuad(array + at, count - at)) {
    const float4 whole = *reinterpret_cast<const float4*>(array + at);
    return {{whole.x, whole.y, whole.z, whole.w}};
  }
  for (uint32_t i = 0; i < Quad::kSize; ++i) {
    if (at + i < count) quad[i] = array[at + i];
  }
  return quad;
}

// Stores a quad at index `at`. It skips elements past the end, and does nothing for a null array.
__device__ inline void Store(const Quad& quad, float* array, int64_t at, int64_t count) {
  if (array == nullptr) return;
  if (IsWholeQuad(array + at, count - at)) {
    *reinterpret_cast<float4*>(array + at) = {quad[0], quad[1], quad[2], quad[3]};
    return;
  }
  for (uint32_t i = 0; i < Quad::kSize; ++i) {
    if (at + i < count) array[at + i] = quad[i];
  }
}

// Calls visit(at) for this thread's quads of an array of `count`, striding by the whole grid.
template <typename Visit>
__device__ void ForEachQuad(int64_t count, Visit visit) {
  for (int64_t at = Quad::kSize * FirstIndex(); at < count; at += Quad::kSize * IndexStride())
    visit(at);
}

}  // namespace weir
