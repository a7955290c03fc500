#include "common/base/random.h"
#include "gpu/kernels.h"
#include "gpu/launch.cuh"

namespace weir {
namespace {

__global__ void Activate(Activation activation, int64_t count, const float* x, const float* bias,
                         int64_t width, float* y) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride()) {
    float value = bias != nullptr ? x[i] + bias[i % width] : x[i];
    if (activation == Activation::kRelu) value = value < 0 ? 0 : value;  // a NaN stays
    if (activation == Activation::kSigmoid) value = 1 / (1 + expf(-value));
    if (activation == Activation::kTanh) value = tanhf(value);
    y[i] = value;
  }
}

__global__ void ActivationGradient(Activation activation, int64_t count, const float* y,
                                   float* gradient) {
  for (int64_t i = FirstIndex(); i < count; i += IndexStride()) {
    if (activation == Activation::kRelu && !(y[i] > 0)) gradient[i] = 0;
    if (activation == Activation::kSigmoid) gradient[i] *= y[i] * (1 - y[i]);
    if (activation == Activation::kTanh) gradient[i] *= 1 - y[i] * y[i];
  }
}

// A thread block sums kWarp columns; each of its warps takes every eighth row.
__global__ void ColumnSums(int64_t rows, int64_t width, const float* values, float* sums) {
  __shared__ float parts[kThreads];  // NOLINT(modernize-avoid-c-arrays)
  const int64_t column = int64_t{blockIdx.x} * kWarp + threadIdx.x % kWarp;
  float sum = 0;
  for (int64_t row = threadIdx.x / kWarp; row < rows && column < width; row += kThreads / kWarp) {
    sum += values[row * width + column];
  }
  parts[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= kWarp || column >= width) return;
  for (uint32_t part = threadIdx.x + kWarp; part < kThreads; part += kWarp) sum += parts[part];
  sums[column] = sum;
}

__global__ void Dropout(DropoutMask mask, int64_t count, const float* x, float* y) {
  const float kept = 1 / (1 - mask.rate);
  for (int64_t i = FirstIndex(); i < count; i += IndexStride()) {
    y[i] = x[i] * (RandomUnit(mask.key, mask.first + i) < mask.rate ? 0 : kept);
  }
}

// A warp works on one row, and every lane gets the result.
__device__ Score CrossEntropy(const float* logits, int width, int label, float scale,
                              float* gradient) {
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  float most = logits[0];
  int best = 0;
  const auto consider = [&](float value, int index) {
    if (value > most || (value == most && index < best)) {
      most = value;
      best = index;
    }
  };
  for (int i = lane; i < width; i += kWarp) consider(logits[i], i);
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const float value = __shfl_xor_sync(kAllLanes, most, distance);
    const int index = __shfl_xor_sync(kAllLanes, best, distance);
    consider(value, index);
  }
  float sum = 0;
  for (int i = lane; i < width; i += kWarp) sum += expf(logits[i] - most);
  sum = WarpSum(sum);
  for (int i = lane; i < width && gradient != nullptr; i += kWarp) {
    gradient[i] = expf(logits[i] - most) * (scale / sum) - (i == label ? scale : 0);
  }
  return {logf(sum) - (logits[label] - most), best == label ? 1.0 : 0.0};
}

__device__ Score MeanSquaredError(const float* outputs, int width, const float* targets,
                                  float scale, float* gradient) {
  double sum = 0;
  for (auto i = static_cast<int>(threadIdx.x % kWarp); i < width; i += kWarp) {
    const float error = outputs[i] - targets[i];
    sum += double{error} * error;
    if (gradient != nullptr) gradient[i] = 2 * scale / static_cast<float>(width) * error;
  }
  return {WarpSum(sum) / width, 0};
}

__global__ void ScoreRows(Loss loss, int64_t rows, int width, const float* outputs,
                          const float* targets, float* gradient, Score* row_scores) {
  const float scale = 1 / static_cast<float>(rows);
  for (int64_t row = FirstIndex() / kWarp; row < rows; row += IndexStride() / kWarp) {
    const float* values = outputs + row * width;
    float* slope = gradient != nullptr ? gradient + row * width : nullptr;
    const Score score =
        loss == Loss::kCrossEntropy
            ? CrossEntropy(values, width, static_cast<int>(targets[row]), scale, slope)
            : MeanSquaredError(values, width, targets + row * width, scale, slope);
    if (threadIdx.x % kWarp == 0) row_scores[row] = score;
  }
}

__global__ void SumScores(int64_t rows, const Score* row_scores, Score* score) {
  double loss = 0;
  double correct = 0;
  for (int64_t row = threadIdx.x; row < rows; row += kThreads) {
    loss += row_scores[row].loss;
    correct += row_scores[row].correct;
  }
  loss = BlockSums(loss).total;
  correct = BlockSums(correct).total;
  if (threadIdx.x == 0) *score = {loss, correct};
}

}  // namespace

void LaunchActivate(Activation activation, int64_t count, const float* x, const float* bias,
                    int64_t width, float* y) {
  Launch(Activate, BlocksFor(count), kThreads, nullptr, activation, count, x, bias, width, y);
}

void LaunchActivationGradient(Activation activation, int64_t count, const float* y,
                              float* gradient) {
  Launch(ActivationGradient, BlocksFor(count), kThreads, nullptr, activation, count, y, gradient);
}

void LaunchColumnSums(int64_t rows, int64_t width, const float* values, float* sums) {
  Launch(ColumnSums, static_cast<uint32_t>((width + kWarp - 1) / kWarp), kThreads, nullptr, rows,
         width, values, sums);
}

void LaunchDropout(DropoutMask mask, int64_t count, const float* x, float* y) {
  Launch(Dropout, BlocksFor(count), kThreads, nullptr, mask, count, x, y);
}

void LaunchScore(Loss loss, int64_t rows, int64_t width, const float* outputs, const float* targets,
                 float* gradient, Score* row_scores, Score* score) {
  Launch(ScoreRows, BlocksFor(rows * kWarp), kThreads, nullptr, loss, rows, static_cast<int>(width),
         outputs, targets, gradient, row_scores);
  Launch(SumScores, 1, kThreads, nullptr, rows, row_scores, score);
}

}  // namespace weir
