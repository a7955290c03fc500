// conv1d's rearrangements around its products, and max_pool1d. A "sheet" has one line for each tap
// or filter, in which the positions of all rows follow one another.
#include "gpu/activated.cuh"
#include "gpu/kernels.h"
#include "gpu/launch.cuh"

namespace weir {
namespace {

__global__ void Unfold(ConvShape shape, const float* x, float* matrix) {
  const int64_t positions = shape.positions();
  const int64_t columns = shape.rows * positions;
  for (int64_t at = FirstIndex(); at < shape.taps() * columns; at += IndexStride()) {
    const int64_t tap = at / columns;
    const int64_t row = at % columns / positions;
    matrix[at] = x[(row * shape.channels + tap / shape.kernel) * shape.length +
                   at % positions * shape.stride + tap % shape.kernel];
  }
}

// Each input gathers from the windows that cover it, so the order of additions is fixed.
__global__ void Fold(ConvShape shape, const float* matrix, float* dx) {
  const int64_t positions = shape.positions();
  const int64_t planes = shape.rows * shape.channels;
  for (int64_t at = FirstIndex(); at < planes * shape.length; at += IndexStride()) {
    const int64_t place = at % shape.length;
    const int64_t channel = at / shape.length % shape.channels;
    const int64_t row = at / shape.length / shape.channels;
    float sum = 0;
    for (int64_t k = place % shape.stride; k < shape.kernel && k <= place; k += shape.stride) {
      const int64_t position = (place - k) / shape.stride;
      if (position < positions)
        sum += matrix[((channel * shape.kernel + k) * shape.rows + row) * positions + position];
    }
    dx[at] = sum;
  }
}

// Where an output of the layer lies in a sheet.
__device__ int64_t MatrixIndex(const ConvShape& shape, int64_t at) {
  const int64_t plane = at / shape.positions();
  return (plane % shape.filters * shape.rows + plane / shape.filters) * shape.positions() +
         at % shape.positions();
}

__global__ void OutputsFromMatrix(ConvShape shape, const float* matrix, const float* bias,
                                  Activation activation, float* y) {
  for (int64_t at = FirstIndex(); at < shape.outputs(); at += IndexStride()) {
    y[at] = Activated(
        activation, matrix[MatrixIndex(shape, at)] + bias[at / shape.positions() % shape.filters]);
  }
}

__global__ void OutputsToMatrix(ConvShape shape, const float* dy, float* matrix) {
  for (int64_t at = FirstIndex(); at < shape.outputs(); at += IndexStride())
    matrix[MatrixIndex(shape, at)] = dy[at];
}

// One thread block for each filter.
__global__ void FilterSums(ConvShape shape, const float* dy, float* sums) {
  const int64_t positions = shape.positions();
  double sum = 0;
  for (int64_t at = threadIdx.x; at < shape.rows * positions; at += kThreads)
    sum += dy[(at / positions * shape.filters + blockIdx.x) * positions + at % positions];
  sum = BlockSums(sum).total;
  if (threadIdx.x == 0) sums[blockIdx.x] = static_cast<float>(sum);
}

// The index in x of an output's value: the first of the greatest, or a NaN.
__device__ int64_t Greatest(const PoolShape& shape, const float* x, int64_t output) {
  const int64_t first =
      output / shape.positions() * shape.length + output % shape.positions() * shape.size;
  int64_t best = first;
  for (int64_t at = first + 1; at < first + shape.size; ++at) {
    if (x[at] > x[best] || x[at] != x[at]) best = at;
  }
  return best;
}

__global__ void MaxPool(PoolShape shape, const float* x, float* y) {
  for (int64_t at = FirstIndex(); at < shape.planes * shape.positions(); at += IndexStride())
    y[at] = x[Greatest(shape, x, at)];
}

// The thread of a plane's last window also clears the inputs that no window covers.
__global__ void MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) {
  const int64_t positions = shape.positions();
  for (int64_t at = FirstIndex(); at < shape.planes * positions; at += IndexStride()) {
    const int64_t plane = at / positions * shape.length;
    const int64_t first = plane + at % positions * shape.size;
    const int64_t end = at % positions + 1 == positions ? plane + shape.length : first + shape.size;
    const int64_t best = Greatest(shape, x, at);
    for (int64_t i = first; i < end; ++i) dx[i] = i == best ? dy[at] : 0;
  }
}

}  // namespace

void LaunchUnfold(ConvShape shape, const float* x, float* matrix) {
  Launch(Unfold, BlocksFor(shape.taps() * shape.rows * shape.positions()), kThreads, nullptr, shape,
         x, matrix);
}

void LaunchFold(ConvShape shape, const float* matrix, float* dx) {
  Launch(Fold, BlocksFor(shape.rows * shape.channels * shape.length), kThreads, nullptr, shape,
         matrix, dx);
}

void LaunchOutputsFromMatrix(ConvShape shape, const float* matrix, const float* bias,
                             Activation activation, float* y) {
  Launch(OutputsFromMatrix, BlocksFor(shape.outputs()), kThreads, nullptr, shape, matrix, bias,
         activation, y);
}

void LaunchOutputsToMatrix(ConvShape shape, const float* dy, float* matrix) {
  Launch(OutputsToMatrix, BlocksFor(shape.outputs()), kThreads, nullptr, shape, dy, matrix);
}

void LaunchFilterSums(ConvShape shape, const float* dy, float* sums) {
  Launch(FilterSums, static_cast<uint32_t>(shape.filters), kThreads, nullptr, shape, dy, sums);
}

void LaunchMaxPool(PoolShape shape, const float* x, float* y) {
  Launch(MaxPool, BlocksFor(shape.planes * shape.positions()), kThreads, nullptr, shape, x, y);
}

void LaunchMaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) {
  Launch(MaxPoolGradient, BlocksFor(shape.planes * shape.positions()), kThreads, nullptr, shape, x,
         dy, dx);
}

}  // namespace weir
