// The kernels of conv1d and max_pool1d. A convolution is computed as a matrix product, and these
// kernels rearrange its operands and results. Each `matrix` is row-major, with one column for each
// output position of each sample, sample after sample. It has one row for each tap (a channel and
// an offset in the kernel) or one row for each filter. ConvShape::rows is the number of samples.
#include "gpu/activated.cuh"
#include "gpu/kernels.h"
#include "gpu/launch.cuh"

namespace weir {
namespace {

// Copies the windows of x, [rows, channels, length], into matrix, [taps, rows x positions]. This is
// also known as im2col.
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

// Sums matrix, [taps, rows x positions], into dx, [rows, channels, length]. This is the gradient of
// Unfold. Each thread gathers from the windows that cover its input, so the order of the additions
// is fixed.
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

// Converts an index into [rows, filters, positions] to an index into [filters, rows x positions].
__device__ int64_t MatrixIndex(const ConvShape& shape, int64_t at) {
  const int64_t plane = at / shape.positions();
  return (plane % shape.filters * shape.rows + plane / shape.filters) * shape.positions() +
         at % shape.positions();
}

// Sets y, [rows, filters, positions], to activation(matrix + bias). The matrix is [filters, rows x
// positions], and the bias is [filters].
__global__ void OutputsFromMatrix(ConvShape shape, const float* matrix, const float* bias,
                                  Activation activation, float* y) {
  for (int64_t at = FirstIndex(); at < shape.outputs(); at += IndexStride()) {
    y[at] = Activated(
        activation, matrix[MatrixIndex(shape, at)] + bias[at / shape.positions() % shape.filters]);
  }
}

// Copies dy, [rows, filters, positions], into matrix, [filters, rows x positions].
__global__ void OutputsToMatrix(ConvShape shape, const float* dy, float* matrix) {
  for (int64_t at = FirstIndex(); at < shape.outputs(); at += IndexStride())
    matrix[MatrixIndex(shape, at)] = dy[at];
}

// Sums dy, [rows, filters, positions], into sums, [filters], which is the gradient of the bias. The
// grid has one thread block for each filter.
__global__ void FilterSums(ConvShape shape, const float* dy, float* sums) {
  const int64_t positions = shape.positions();
  double sum = 0;
  for (int64_t at = threadIdx.x; at < shape.rows * positions; at += kThreads)
    sum += dy[(at / positions * shape.filters + blockIdx.x) * positions + at % positions];
  sum = BlockSums(sum).total;
  if (threadIdx.x == 0) sums[blockIdx.x] = static_cast<float>(sum);
}

// Returns the index in x of the value that pooling selects for `output`. That is the first of the
// window's greatest values, or a NaN if the window has one.
__device__ int64_t Greatest(const PoolShape& shape, const float* x, int64_t output) {
  const int64_t first =
      output / shape.positions() * shape.length + output % shape.positions() * shape.size;
  int64_t best = first;
  for (int64_t at = first + 1; at < first + shape.size; ++at) {
    if (x[at] > x[best] || x[at] != x[at]) best = at;
  }
  return best;
}

// Sets y, [planes, positions], to the greatest value of each window of x, [planes, length].
__global__ void MaxPool(PoolShape shape, const float* x, float* y) {
  for (int64_t at = FirstIndex(); at < shape.planes * shape.positions(); at += IndexStride())
    y[at] = x[Greatest(shape, x, at)];
}

// Sets dx, [planes, length], to dy at each window's selected value and to zero elsewhere. The
// thread of a plane's last window also zeroes the inputs that no window covers.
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
