// The elementwise kernels of CommStream, which defines what they compute. Each array has `count`
// elements, and the uint16_t arrays hold bfloat16.
#include "common/params/device/comm_math.h"
#include "gpu/kernels.h"
#include "gpu/launch.cuh"

namespace weir {
namespace {

__global__ void AddFloats(float* target, const float* values, int64_t count) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride()) target[i] += values[i];
}

__global__ void AddHalves(uint16_t* target, const uint16_t* values, int64_t count) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride())
    target[i] = ToBf16(FromBf16(target[i]) + FromBf16(values[i]));
}

__global__ void Scale(float* values, int64_t count, float factor) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride())
    values[i] = Scaled(values[i], factor);
}

__global__ void Narrow(uint16_t* to, const float* from, int64_t count, float factor) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride())
    to[i] = ToBf16(Scaled(from[i], factor));
}

__global__ void Widen(float* to, const uint16_t* from, int64_t count) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride()) to[i] = FromBf16(from[i]);
}

// Returns a grid in which each thread handles at least eight entries. A small grid leaves most of
// the GPU to the backward pass.
uint32_t Grid(int64_t count) { return BlocksFor(count / 8); }

}  // namespace

void LaunchAdd(float* target, const float* values, int64_t count, cudaStream_t stream) {
  Launch(AddFloats, Grid(count), kThreads, stream, target, values, count);
}

void LaunchAdd(uint16_t* target, const uint16_t* values, int64_t count, cudaStream_t stream) {
  Launch(AddHalves, Grid(count), kThreads, stream, target, values, count);
}

void LaunchScale(float* values, int64_t count, float factor, cudaStream_t stream) {
  Launch(Scale, Grid(count), kThreads, stream, values, count, factor);
}

void LaunchNarrow(uint16_t* to, const float* from, int64_t count, float factor,
                  cudaStream_t stream) {
  Launch(Narrow, Grid(count), kThreads, stream, to, from, count, factor);
}

void LaunchWiden(float* to, const uint16_t* from, int64_t count, cudaStream_t stream) {
  Launch(Widen, Grid(count), kThreads, stream, to, from, count);
}

}  // namespace weir
