#include "gpu/kernels.h"
#include "gpu/launch.cuh"

namespace weir {
namespace {

constexpr uint32_t kSelectThreads = 1024;
constexpr uint32_t kDigitBits = 8;
constexpr uint32_t kDigits = 1U << kDigitBits;

// The formula in optimizer_step.h, up to the change to the residual.
__device__ float Optimize(const BlockArrays& block, const OptimizerStep& step, uint32_t i) {
  float g = block.gradient[i] * step.gradient_scale;
  if (step.clear_gradient) block.gradient[i] = 0;
  const float* w = (block.lookahead != nullptr ? block.lookahead : block.weights) + i;
  if (step.coupled_decay != 0) g += step.coupled_decay * *w;

  float direction = g;
  float momentum = block.momentum != nullptr ? step.momentum_decay * block.momentum[i] : 0;
  if (step.adam) {
    momentum += step.momentum_gain * g;
    direction = momentum * step.momentum_correction;
  }
  if (block.squares != nullptr) {
    const float squares = step.square_decay * block.squares[i] + step.square_gain * g * g;
    block.squares[i] = squares;
    direction /= sqrtf(squares) * step.square_correction + step.eps;
  }
  if (!step.adam) {
    momentum += direction;
    direction = step.nesterov ? direction + step.momentum_decay * momentum : momentum;
  }
  if (block.momentum != nullptr) block.momentum[i] = momentum;
  if (step.decoupled_decay != 0) direction += step.decoupled_decay * *w;
  return step.rate * direction;
}

// What a dense rule sends of `held`, as bits.
__device__ uint32_t DenseValue(float held, Select select) {
  const uint32_t bits = fabsf(held) < kLeastSent ? 0 : __float_as_uint(held);
  if (select != Select::kBf16) return bits;
  return (bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;  // to nearest, ties to even
}

// Grid: blocks x tiles.
__global__ void DensePass(const ReleaseTask* tasks, OptimizerStep step) {
  const ReleaseTask task = tasks[blockIdx.x];
  const BlockArrays& block = task.block;
  const uint32_t begin = blockIdx.y * kTileSize;
  if (begin >= block.size) return;
  const bool dense = block.rule.select == Select::kBf16 || block.rule.select == Select::kFloat32;
  float squares = 0;
  for (uint32_t i = begin + threadIdx.x; i < begin + kTileSize; i += kThreads) {
    float residual = 0;
    if (i < block.size) {
      residual = block.residual[i];
      if (block.gradient != nullptr) residual -= Optimize(block, step, i);
      if (block.lookahead != nullptr) block.lookahead[i] = block.weights[i] + residual;
      if (dense) {
        const uint32_t sent = DenseValue(residual, block.rule.select);
        task.out[i] = sent;
        if (fabsf(residual) < 0x1p64F)
          residual -= __uint_as_float(sent);  // else its square overflows
      }
      if (dense || block.gradient != nullptr) block.residual[i] = residual;
    }
    squares += residual * residual;
    const uint32_t marks = __ballot_sync(kAllLanes, !dense && fabsf(residual) >= task.guess);
    if (i % kWarp == 0) task.marks[i / kWarp] = marks;
  }
  const double total = BlockSums<double>(squares).total;
  if (threadIdx.x == 0) task.tile_squares[blockIdx.y] = total;
}

// One thread's stretch of a block. Threads own adjacent stretches in order, so a sum over lower
// threads gives an entry's place in the delta.
class Stretch {
 public:
  __device__ explicit Stretch(const ReleaseTask& task)
      : residual_(task.block.residual), marks_(task.marks), size_(task.block.size) {
    const uint32_t words = (size_ + kWarp - 1) / kWarp;
    const uint32_t each = (words + kSelectThreads - 1) / kSelectThreads;
    first_ = threadIdx.x * each;
    end_ = first_ + each < words ? first_ + each : words;
  }

  __device__ uint32_t CountMarks() const {
    uint32_t count = 0;
    for (uint32_t word = first_; word < end_; ++word) count += __popc(marks_[word]);
    return count;
  }

  __device__ void MarkAgain(float least) const {
    for (uint32_t word = first_; word < end_; ++word) {
      uint32_t marks = 0;
      for (uint32_t bit = 0; bit < kWarp && word * kWarp + bit < size_; ++bit) {
        if (fabsf(residual_[word * kWarp + bit]) >= least) marks |= 1U << bit;
      }
      marks_[word] = marks;
    }
  }

  // Calls visit(position, bits of the magnitude) for each marked entry, in order.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    for (uint32_t word = first_; word < end_; ++word) {
      for (uint32_t marks = marks_[word]; marks != 0; marks &= marks - 1) {
        const uint32_t position = word * kWarp + __ffs(static_cast<int>(marks)) - 1;
        visit(position, __float_as_uint(fabsf(residual_[position])));
      }
    }
  }

 private:
  const float* residual_;
  uint32_t* marks_;
  uint32_t size_;
  uint32_t first_;
  uint32_t end_;
};

// Entries above `bits` are selected, and the first `ties` of those equal to it.
struct Cut {
  uint32_t bits;
  uint32_t ties;
};

// Radix selection of the `count` largest marked entries, a digit at a time.
__device__ Cut FindCut(const Stretch& stretch, uint32_t count) {
  __shared__ uint32_t bins[kDigits];  // NOLINT(modernize-avoid-c-arrays)
  __shared__ Cut found;
  Cut cut{0, count};
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    if (threadIdx.x < kDigits) bins[threadIdx.x] = 0;
    __syncthreads();
    stretch.ForEach([&](uint32_t /*position*/, uint32_t bits) {
      if ((bits ^ cut.bits) >> shift < kDigits) atomicAdd(&bins[bits >> shift & (kDigits - 1)], 1U);
    });
    __syncthreads();
    const uint32_t digit = kDigits - 1 - threadIdx.x;  // the largest first
    const uint32_t here = threadIdx.x < kDigits ? bins[digit] : 0;
    const uint32_t above = BlockSums(here).before;
    if (above < cut.ties && cut.ties <= above + here)
      found = {cut.bits | digit << shift, cut.ties - above};
    __syncthreads();
    cut = found;
  }
  return cut;
}

// Grid: one thread block for each block.
__global__ void __launch_bounds__(kSelectThreads) SelectEntries(const ReleaseTask* tasks) {
  const ReleaseTask& task = tasks[blockIdx.x];
  const Rule rule = task.block.rule;
  const bool has_tile = threadIdx.x * kTileSize < task.block.size;
  const double squares = BlockSums(has_tile ? task.tile_squares[threadIdx.x] : 0.0).total;
  const Stretch stretch(task);
  uint32_t count = BlockSums(stretch.CountMarks()).total;
  const bool largest = rule.select == Select::kLargest;
  if (largest && count < rule.count && task.guess > kLeastSent) {
    stretch.MarkAgain(kLeastSent);
    count = BlockSums(stretch.CountMarks()).total;
  }
  if (count == 0 || !(squares < HUGE_VAL)) {
    if (threadIdx.x == 0) *task.result = {0, 0, {rule.threshold, squares}};
    return;
  }

  if (largest && count > rule.count) count = rule.count;
  const Cut cut = largest ? FindCut(stretch, count) : Cut{0, 0};
  uint32_t above = 0;
  uint32_t ties = 0;
  double magnitudes = 0;
  stretch.ForEach([&](uint32_t /*position*/, uint32_t bits) {
    ties += bits == cut.bits ? 1 : 0;
    above += bits > cut.bits ? 1 : 0;
    magnitudes += bits > cut.bits ? __uint_as_float(bits) : 0;
  });
  const float threshold = largest ? __uint_as_float(cut.bits) : rule.threshold;
  const double sum = BlockSums(magnitudes).total + double{threshold} * cut.ties;
  const float magnitude = largest ? static_cast<float>(sum / count) : threshold;

  uint32_t tie = BlockSums(ties).before;
  uint32_t place = BlockSums(above).before + (tie < cut.ties ? tie : cut.ties);
  double fall = 0;
  stretch.ForEach([&](uint32_t position, uint32_t bits) {
    if (bits < cut.bits || (bits == cut.bits && tie++ >= cut.ties)) return;
    const float before = task.block.residual[position];
    const float after = before - copysignf(magnitude, before);
    task.block.residual[position] = after;
    task.out[place++] = 2 * position + (before < 0 ? 1 : 0);
    fall += before * before - after * after;
  });
  const double left = squares - BlockSums(fall).total;
  if (threadIdx.x == 0) *task.result = {count, magnitude, {threshold, left > 0 ? left : 0}};
}

// Grid: additions x parts. A delta names no position twice, so no atomics are needed.
__global__ void ApplyDeltas(const ApplyTask* tasks, const uint32_t* words) {
  const ApplyTask task = tasks[blockIdx.x];
  for (uint32_t i = blockIdx.y * kThreads + threadIdx.x; i < task.count;
       i += gridDim.y * kThreads) {
    const uint32_t word = words[task.first + i];
    if (task.dense) {
      task.target[i] += task.scale * __uint_as_float(word);
    } else {
      task.target[word / 2] += word % 2 == 0 ? task.scale : -task.scale;
    }
  }
}

__global__ void SumSquares(const float* values, int64_t count, double* partial_sums) {
  float sum = 0;
  for (int64_t i = FirstIndex(); i < count; i += IndexStride()) sum += values[i] * values[i];
  const double total = BlockSums<double>(sum).total;
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = total;
}

__global__ void AddPartialSums(const double* partial_sums, uint32_t count, double* total) {
  double sum = 0;
  for (uint32_t i = threadIdx.x; i < count; i += kThreads) sum += partial_sums[i];
  sum = BlockSums(sum).total;
  if (threadIdx.x == 0) *total += sum;
}

}  // namespace

void LaunchRelease(const ReleaseTask* tasks, uint32_t count, uint32_t most_tiles,
                   const OptimizerStep& step, cudaStream_t stream) {
  Launch(DensePass, {count, most_tiles}, kThreads, stream, tasks, step);
  Launch(SelectEntries, count, kSelectThreads, stream, tasks);
}

void LaunchApply(const ApplyTask* tasks, uint32_t count, const uint32_t* words, uint32_t longest,
                 cudaStream_t stream) {
  Launch(ApplyDeltas, {count, std::min(BlocksFor(longest), 64U)}, kThreads, stream, tasks, words);
}

void LaunchAddSquares(const float* values, int64_t count, double* partial_sums, double* total,
                      cudaStream_t stream) {
  const uint32_t blocks = std::min(BlocksFor(count), kMaxPartialSums);
  Launch(SumSquares, blocks, kThreads, stream, values, count, partial_sums);
  Launch(AddPartialSums, 1, kThreads, stream, partial_sums, blocks, total);
}

}  // namespace weir
