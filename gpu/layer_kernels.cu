// The kernels of the built-in trainer, apart from matrix products, convolution and pooling.
#include "common/base/random.h"
#include "gpu/activated.cuh"
#include "gpu/kernels.h"
#include "gpu/quad.cuh"

namespace weir {
namespace {

// Computes y = activation(x + bias). x and y are [count / width, width]. `bias` is [width] or null.
__global__ void Activate(Activation activation, int64_t count, const float* x, const float* bias,
                         int64_t width, float* y) {
  ForEachQuad(count, [&](int64_t at) {
    Quad quad = Load(x, at, count);
    int64_t column = at % width;
    for (float& value : quad.values) {
      value = Activated(activation, bias != nullptr ? value + bias[column] : value);
      column = column + 1 < width ? column + 1 : 0;
    }
    Store(quad, y, at, count);
  });
}

// Multiplies each of the `count` gradients by the activation's derivative, computed from its output
// y.
__global__ void ActivationGradient(Activation activation, int64_t count, const float* y,
                                   float* gradient) {
  ForEachQuad(count, [&](int64_t at) {
    const Quad outputs = Load(y, at, count);
    Quad gradients = Load(gradient, at, count);
    for (uint32_t i = 0; i < Quad::kSize; ++i) {
      if (activation == Activation::kRelu && !(outputs[i] > 0)) gradients[i] = 0;
      if (activation == Activation::kSigmoid) gradients[i] *= outputs[i] * (1 - outputs[i]);
      if (activation == Activation::kTanh) gradients[i] *= 1 - outputs[i] * outputs[i];
    }
    Store(gradients, gradient, at, count);
  });
}

constexpr uint32_t kColumnThreads = 1024;

// Sets sums, [width], to the column sums of values, [rows, width]. Each thread block sums 32
// columns. Eight threads cover those columns in one row, and the other threads take other rows.
__global__ void __launch_bounds__(kColumnThreads)
    ColumnSums(int64_t rows, int64_t width, const float* values, float* sums) {
  constexpr uint32_t kAcross = kWarp / Quad::kSize;
  __shared__ float parts[kColumnThreads * Quad::kSize];  // NOLINT(modernize-avoid-c-arrays)
  const int64_t first = int64_t{blockIdx.x} * kWarp;
  const int64_t at = first + int64_t{threadIdx.x % kAcross} * Quad::kSize;
  Quad own{};
  for (int64_t row = threadIdx.x / kAcross; row < rows; row += kColumnThreads / kAcross) {
    const Quad quad = Load(values + row * width, at, width);
    for (uint32_t i = 0; i < Quad::kSize; ++i) own[i] += quad[i];
  }
  for (uint32_t i = 0; i < Quad::kSize; ++i) parts[threadIdx.x * Quad::kSize + i] = own[i];
  __syncthreads();
  const int64_t column = first + threadIdx.x;
  if (threadIdx.x >= kWarp || column >= width) return;
  float sum = 0;
  for (uint32_t part = threadIdx.x; part < kColumnThreads * Quad::kSize; part += kWarp)
    sum += parts[part];
  sums[column] = sum;
}

// Sets each of the `count` values of y to zero or to x / (1 - rate), as the mask decides.
__global__ void Dropout(DropoutMask mask, int64_t count, const float* x, float* y) {
  const float kept = 1 / (1 - mask.rate);
  ForEachQuad(count, [&](int64_t at) {
    Quad quad = Load(x, at, count);
    for (uint32_t i = 0; i < Quad::kSize; ++i)
      quad[i] *= RandomUnit(mask.key, mask.first + at + i) < mask.rate ? 0 : kept;
    Store(quad, y, at, count);
  });
}

// Returns the softmax cross-entropy of one row of `width` logits, and whether the greatest logit is
// the label's. Unless `gradient` is null, it is set to scale x (softmax - one_hot(label)). A whole
// warp works on the row, and every lane gets the result.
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

// Returns the mean squared error of one row of `width` outputs. Unless `gradient` is null, it is
// set to `scale` times that error's gradient. A whole warp works on the row.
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

// Scores outputs, [rows, width], with one warp for each row. Each warp writes the sum over its rows
// to one element of `partial_scores`. `gradient` is [rows, width] or null.
__global__ void ScoreRows(Loss loss, int64_t rows, int width, const float* outputs,
                          const float* targets, float* gradient, Score* partial_scores) {
  const float scale = 1 / static_cast<float>(rows);
  Score sum;
  for (int64_t row = FirstIndex() / kWarp; row < rows; row += IndexStride() / kWarp) {
    const float* values = outputs + row * width;
    float* row_gradient = gradient != nullptr ? gradient + row * width : nullptr;
    const Score score =
        loss == Loss::kCrossEntropy
            ? CrossEntropy(values, width, static_cast<int>(targets[row]), scale, row_gradient)
            : MeanSquaredError(values, width, targets + row * width, scale, row_gradient);
    sum = {sum.loss + score.loss, sum.correct + score.correct};
  }
  if (threadIdx.x % kWarp == 0) partial_scores[FirstIndex() / kWarp] = sum;
}

// Sets *score to the sum of the `count` partial scores. The grid is one thread block.
__global__ void SumScores(uint32_t count, const Score* partial_scores, Score* score) {
  double loss = 0;
  double correct = 0;
  for (uint32_t i = threadIdx.x; i < count; i += kThreads) {
    loss += partial_scores[i].loss;
    correct += partial_scores[i].correct;
  }
  loss = BlockSums(loss).total;
  correct = BlockSums(correct).total;
  if (threadIdx.x == 0) *score = {loss, correct};
}

}  // namespace

void LaunchActivate(Activation activation, int64_t count, const float* x, const float* bias,
                    int64_t width, float* y) {
  Launch(Activate, BlocksFor(QuadsOf(count)), kThreads, nullptr, activation, count, x, bias, width,
         y);
}

void LaunchActivationGradient(Activation activation, int64_t count, const float* y,
                              float* gradient) {
  Launch(ActivationGradient, BlocksFor(QuadsOf(count)), kThreads, nullptr, activation, count, y,
         gradient);
}

void LaunchColumnSums(int64_t rows, int64_t width, const float* values, float* sums) {
  Launch(ColumnSums, static_cast<uint32_t>((width + kWarp - 1) / kWarp), kColumnThreads, nullptr,
         rows, width, values, sums);
}

void LaunchDropout(DropoutMask mask, int64_t count, const float* x, float* y) {
  Launch(Dropout, BlocksFor(QuadsOf(count)), kThreads, nullptr, mask, count, x, y);
}

void LaunchScore(Loss loss, int64_t rows, int64_t width, const float* outputs, const float* targets,
                 float* gradient, Score* partial_scores, Score* score) {
  constexpr uint32_t kWarps = kThreads / kWarp;
  const uint32_t blocks = std::min(BlocksFor(rows * kWarp), kMaxPartialScores / kWarps);
  Launch(ScoreRows, blocks, kThreads, nullptr, loss, rows, static_cast<int>(width), outputs,
         targets, gradient, partial_scores);
  Launch(SumScores, 1, kThreads, nullptr, blocks * kWarps, partial_scores, score);
}

}  // namespace weir
