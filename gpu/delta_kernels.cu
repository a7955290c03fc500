// The GPU kernels behind DeltaKernels. Compression takes two launches. DensePass runs the optimizer
// and marks each residual entry that reaches a guessed threshold. SelectEntries then selects the
// exact entries from those that are marked. In these comments a "block" is a block of weights, and
// CUDA's blocks are called "thread blocks".
#include "gpu/kernels.h"
#include "gpu/quad.cuh"

namespace weir {
namespace {

constexpr uint32_t kSelectThreads = 1024;
constexpr uint32_t kDigitBits = 8;
constexpr uint32_t kDigits = 1U << kDigitBits;

// Applies the formula in optimizer_step.h to one weight. It updates `momentum` and `squares`, and
// returns the amount to subtract from the residual.
__device__ float Optimize(const OptimizerStep& step, float gradient, float w, bool has_squares,
                          float& momentum, float& squares) {
  float g = gradient * step.gradient_scale;
  if (step.coupled_decay != 0) g += step.coupled_decay * w;

  float direction = g;
  momentum *= step.momentum_decay;
  if (step.adam) {
    momentum += step.momentum_gain * g;
    direction = momentum * step.momentum_correction;
  }
  if (has_squares) {
    squares = step.square_decay * squares + step.square_gain * g * g;
    direction /= sqrtf(squares) * step.square_correction + step.eps;
  }
  if (!step.adam) {
    momentum += direction;
    direction = step.nesterov ? direction + step.momentum_decay * momentum : momentum;
  }
  if (step.decoupled_decay != 0) direction += step.decoupled_decay * w;
  return step.rate * direction;
}

// Runs the optimizer on the four weights from index `at`, and stores the optimizer's state. Returns
// the new residual without storing it.
__device__ Quad Accumulate(const BlockArrays& block, const OptimizerStep& step, uint32_t at) {
  Quad residual = Load(block.residual, at, block.size);
  if (block.gradient == nullptr) return residual;
  const bool decays = step.coupled_decay != 0 || step.decoupled_decay != 0;
  const float* point = block.local_weights != nullptr ? block.local_weights : block.weights;
  const Quad w = Load(decays ? point : nullptr, at, block.size);
  const Quad gradient = Load(block.gradient, at, block.size);
  Quad momentum = Load(block.momentum, at, block.size);
  Quad squares = Load(block.squares, at, block.size);
  for (uint32_t i = 0; i < Quad::kSize; ++i) {
    if (at + i >= block.size) continue;
    residual[i] -=
        Optimize(step, gradient[i], w[i], block.squares != nullptr, momentum[i], squares[i]);
  }
  Store(momentum, block.momentum, at, block.size);
  Store(squares, block.squares, at, block.size);
  if (step.clear_gradient) Store({}, block.gradient, at, block.size);
  return residual;
}

// Returns the value that a dense rule sends for the residual entry `held`.
__device__ float DenseValue(float held, Select select) {
  const uint32_t bits = fabsf(held) < kLeastSent ? 0 : __float_as_uint(held);
  if (select != Select::kBf16) return __uint_as_float(bits);
  return __uint_as_float((bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U);  // ties to even
}

// Stores the marks of 128 adjacent weights. All lanes of a warp must call it, each with the marks
// of its own quad. The marks of eight lanes are combined into one 32-bit word.
__device__ void StoreMarks(uint32_t marks, uint32_t at, uint32_t* words) {
  for (int distance = 1; distance < 8; distance *= 2)
    marks |= __shfl_xor_sync(kAllLanes, marks, distance);
  if (at % kWarp == 0) words[at / kWarp] = marks;
}

// Runs the optimizer on one tile of a block, and writes the residual, the local weights and the
// tile's sum of squares. For a dense rule it moves the residual to task.out. For a sparse rule it
// marks the entries whose magnitude is at least task.guess. It does nothing if the step's sums are
// not finite. The grid is tiles x blocks.
__global__ void DensePass(const CompressTask* tasks, OptimizerStep step) {
  const CompressTask task = tasks[blockIdx.y];
  const BlockArrays& block = task.block;
  const uint32_t begin = blockIdx.x * kTileSize;
  const StepSums sums = step.guard.Read();
  if (begin >= block.size || !sums.finite()) return;
  step.Clip(sums);
  const bool dense = block.rule.select == Select::kBf16 || block.rule.select == Select::kFloat32;
  const float moved_share = block.exact ? step.exact_share : step.moved_share;
  float squares = 0;
  for (uint32_t at = begin + Quad::kSize * threadIdx.x; at < begin + kTileSize;
       at += Quad::kSize * kThreads) {
    // Every load comes before the first store, so that all are in flight at once.
    Quad local = Load(block.local_weights != nullptr ? block.weights : nullptr, at, block.size);
    const Quad moved = Load(moved_share != 0 ? block.local_weights : nullptr, at, block.size);
    Quad residual = Accumulate(block, step, at);
    Quad sent{};
    uint32_t marks = 0;
    for (uint32_t i = 0; i < Quad::kSize; ++i) {
      if (moved_share != 0) residual[i] += moved_share * (moved[i] - (local[i] + residual[i]));
      local[i] += residual[i];
      if (dense) {
        sent[i] = DenseValue(residual[i], block.rule.select);
        // A huge entry stays in the residual, so that its square overflows and signals divergence.
        if (fabsf(residual[i]) < 0x1p64F) residual[i] -= sent[i];
      } else if (fabsf(residual[i]) >= task.guess) {
        marks |= 1U << (at + i) % kWarp;
      }
      squares += residual[i] * residual[i];
    }
    Store(local, block.local_weights, at, block.size);
    if (dense) Store(sent, reinterpret_cast<float*>(task.out), at, block.size);
    if (dense || block.gradient != nullptr || moved_share != 0)
      Store(residual, block.residual, at, block.size);
    StoreMarks(marks, at, task.marks);
  }
  const double total = BlockSums<double>(squares).total;
  if (threadIdx.x == 0) task.tile_squares[blockIdx.x] = total;
}

// The range of a block's weights that one thread of SelectEntries handles. The threads' ranges are
// adjacent and in order, so a prefix sum over the threads gives an entry's index in the delta.
class ThreadRange {
 public:
  __device__ explicit ThreadRange(const CompressTask& task)
      : residual_(task.block.residual), marks_(task.marks) {
    const uint32_t words = (task.block.size + kWarp - 1) / kWarp;
    const uint32_t each = (words + kSelectThreads - 1) / kSelectThreads;
    first_ = threadIdx.x * each;
    end_ = first_ + each < words ? first_ + each : words;
  }

  __device__ uint32_t CountMarks() const {
    uint32_t count = 0;
    for (uint32_t word = first_; word < end_; ++word) count += __popc(marks_[word]);
    return count;
  }

  // Copies the magnitudes of the marked entries into `list` if there are at most `room` of them, so
  // that the slow scattered reads of the residual are made only once. Every thread must call it,
  // after the marks are final.
  __device__ void List(uint32_t* list, uint32_t room) {
    const Sums<uint32_t> marked = BlockSums(CountMarks());
    if (marked.total > room) return;
    uint32_t at = marked.before;
    ForEach([&](uint32_t /*position*/, uint32_t bits) { list[at++] = bits; });
    __syncthreads();
    list_ = list;
    listed_ = marked;
  }

  // Calls visit(bits of the magnitude) for a share of the marked entries. Together, the threads of
  // the thread block visit each marked entry once, in no particular order.
  template <typename Visit>
  __device__ void ForAll(Visit visit) const {
    if (list_ == nullptr)
      return ForEach([&](uint32_t /*position*/, uint32_t bits) { visit(bits); });
    for (uint32_t i = threadIdx.x; i < listed_.total; i += kSelectThreads) visit(list_[i]);
  }

  // Calls visit(position, bits of the magnitude) for each of this thread's marked entries, in
  // order.
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    uint32_t at = listed_.before;
    for (uint32_t word = first_; word < end_; ++word) {
      for (uint32_t marks = marks_[word]; marks != 0; marks &= marks - 1) {
        const uint32_t position = word * kWarp + __ffs(static_cast<int>(marks)) - 1;
        visit(position,
              list_ != nullptr ? list_[at++] : __float_as_uint(fabsf(residual_[position])));
      }
    }
  }

 private:
  const float* residual_;
  const uint32_t* marks_;
  uint32_t first_;
  uint32_t end_;
  const uint32_t* list_ = nullptr;
  Sums<uint32_t> listed_{};
};

// The boundary of a selection. Entries whose magnitude is above `bits` are selected, and so are the
// first `ties` entries whose magnitude equals it.
struct Cut {
  uint32_t bits;
  uint32_t ties;
};

// Returns the cut that selects the `count` largest marked entries. It is a radix selection, which
// finds one 8-bit digit of the cut in each pass.
__device__ Cut FindCut(const ThreadRange& range, uint32_t count) {
  __shared__ uint32_t bins[kDigits];  // NOLINT(modernize-avoid-c-arrays)
  __shared__ Cut found;
  Cut cut{0, count};
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    if (threadIdx.x < kDigits) bins[threadIdx.x] = 0;
    __syncthreads();
    range.ForAll([&](uint32_t bits) {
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

// Marks more entries when the guess was too high or there was none. It lowers the threshold by
// growing factors until rule.count entries are marked or the threshold is kLeastSent. Returns the
// number of marked entries.
__device__ uint32_t MarkEnough(const CompressTask& task, const ThreadRange& range, double squares) {
  static_assert(kSelectThreads * Quad::kSize == kTileSize);
  const BlockArrays& block = task.block;
  float least = fminf(task.guess, 4 * static_cast<float>(sqrt(squares / block.size)));
  float factor = 0.85F;
  while (true) {
    least = fmaxf(least * factor, kLeastSent);
    factor *= factor;
    for (uint32_t begin = 0; begin < block.size; begin += kTileSize) {
      const uint32_t at = begin + Quad::kSize * threadIdx.x;
      const Quad residual = Load(block.residual, at, block.size);
      uint32_t marks = 0;
      for (uint32_t i = 0; i < Quad::kSize; ++i)
        marks |= fabsf(residual[i]) >= least ? 1U << (at + i) % kWarp : 0;
      StoreMarks(marks, at, task.marks);
    }
    __syncthreads();
    const uint32_t count = BlockSums(range.CountMarks()).total;
    if (count >= block.rule.count || least == kLeastSent) return count;
  }
}

// Selects a block's sparse delta from its marked entries and subtracts it from the residual. It
// writes the entries to task.out in order of position, and fills in task.result. For a dense rule
// it only fills in the result. It also copies the guard's sums to *sums. The grid has one thread
// block for each block.
__global__ void __launch_bounds__(kSelectThreads, 1)
    SelectEntries(const CompressTask* tasks, StepGuard guard, StepSums* sums) {
  if (blockIdx.x == 0 && threadIdx.x == 0) *sums = guard.Read();
  if (!guard.Read().finite()) return;
  const CompressTask& task = tasks[blockIdx.x];
  const Rule rule = task.block.rule;
  const bool has_tile = threadIdx.x * kTileSize < task.block.size;
  const double squares = BlockSums(has_tile ? task.tile_squares[threadIdx.x] : 0.0).total;
  ThreadRange range(task);
  uint32_t count = BlockSums(range.CountMarks()).total;
  const bool largest = rule.select == Select::kLargest;
  if (largest && count < rule.count && squares < HUGE_VAL) count = MarkEnough(task, range, squares);
  if (count == 0 || !(squares < HUGE_VAL)) {
    if (threadIdx.x == 0) *task.result = {0, 0, {rule.threshold, squares}};
    return;
  }

  range.List(task.listed, ListedOf(task.block.size));
  if (largest && count > rule.count) count = rule.count;
  const Cut cut = largest ? FindCut(range, count) : Cut{0, 0};
  uint32_t above = 0;
  uint32_t ties = 0;
  double magnitudes = 0;
  range.ForEach([&](uint32_t /*position*/, uint32_t bits) {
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
  range.ForEach([&](uint32_t position, uint32_t bits) {
    if (bits < cut.bits || (bits == cut.bits && tie++ >= cut.ties)) return;
    const float before = task.block.residual[position];
    const float after = before - copysignf(magnitude, before);
    task.block.residual[position] = after;
    task.selected[place++] = 2 * position + (before < 0 ? 1 : 0);
    fall += before * before - after * after;
  });
  const double left = squares - BlockSums(fall).total;
  // BlockSums was also a barrier, so task.selected is complete. Adjacent lanes copy adjacent words,
  // because coalesced writes to host memory are much faster than scattered ones.
  for (uint32_t i = threadIdx.x; i < count; i += kSelectThreads) task.out[i] = task.selected[i];
  if (threadIdx.x == 0) *task.result = {count, magnitude, {threshold, left > 0 ? left : 0}};
}

// Adds each task's delta to its target. A sparse delta adds plus or minus `scale` at each entry's
// position, and a dense delta adds scale x value everywhere. The grid is tasks x parts of a task. A
// delta has no position twice, so no atomic operations are needed.
__global__ void ApplyDeltas(const ApplyTask* tasks, const uint32_t* words) {
  const ApplyTask task = tasks[blockIdx.x];
  const uint32_t* own = words + task.first;
  const uint32_t first = blockIdx.y * kThreads + threadIdx.x;
  const uint32_t stride = gridDim.y * kThreads;
  for (uint32_t i = first; !task.dense && i < task.count; i += stride) {
    task.target[own[i] / 2] += own[i] % 2 == 0 ? task.scale : -task.scale;
  }
  for (uint32_t at = Quad::kSize * first; task.dense && at < task.count;
       at += Quad::kSize * stride) {
    const Quad values = Load(reinterpret_cast<const float*>(own), at, task.count);
    Quad sums = Load(task.target, at, task.count);
    for (uint32_t i = 0; i < Quad::kSize; ++i) sums[i] += task.scale * values[i];
    Store(sums, task.target, at, task.count);
  }
}

// Adds `factor` times the residual to the residual and the local weights. The grid is blocks x
// tiles.
__global__ void AddResidual(const BlockArrays* blocks, float factor) {
  const BlockArrays block = blocks[blockIdx.x];
  const uint32_t begin = blockIdx.y * kTileSize;
  for (uint32_t at = begin + Quad::kSize * threadIdx.x; at < begin + kTileSize && at < block.size;
       at += Quad::kSize * kThreads) {
    Quad residual = Load(block.residual, at, block.size);
    Quad local = Load(block.local_weights, at, block.size);
    for (uint32_t i = 0; i < Quad::kSize; ++i) {
      const float change = factor * residual[i];
      residual[i] += change;
      local[i] += change;
    }
    Store(residual, block.residual, at, block.size);
    Store(local, block.local_weights, at, block.size);
  }
}

// Sums the squares of all `count` tasks' values. Each thread block writes one of `partial_sums`.
__global__ void SumSquares(const SquaresTask* tasks, uint32_t count, double* partial_sums) {
  float sum = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const SquaresTask task = tasks[i];
    ForEachQuad(task.count, [&](int64_t at) {
      for (const float value : Load(task.values, at, task.count).values) sum += value * value;
    });
  }
  const double total = BlockSums<double>(sum).total;
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = total;
}

// Adds the `count` partial sums to *total. The grid is one thread block.
__global__ void AddPartialSums(const double* partial_sums, uint32_t count, double* total) {
  double sum = 0;
  for (uint32_t i = threadIdx.x; i < count; i += kThreads) sum += partial_sums[i];
  sum = BlockSums(sum).total;
  if (threadIdx.x == 0) *total += sum;
}

}  // namespace

void LaunchCompress(const CompressTask* tasks, uint32_t count, uint32_t most_tiles,
                    const OptimizerStep& step, StepSums* sums, cudaStream_t stream) {
  Launch(DensePass, {most_tiles, count}, kThreads, stream, tasks, step);
  Launch(SelectEntries, count, kSelectThreads, stream, tasks, step.guard, sums);
}

void LaunchApply(const ApplyTask* tasks, uint32_t count, const uint32_t* words, uint32_t longest,
                 cudaStream_t stream) {
  Launch(ApplyDeltas, {count, std::min(BlocksFor(longest), 64U)}, kThreads, stream, tasks, words);
}

void LaunchShrink(const BlockArrays* blocks, uint32_t count, uint32_t most_tiles, float kept,
                  cudaStream_t stream) {
  Launch(AddResidual, {count, most_tiles}, kThreads, stream, blocks, kept - 1);
}

void LaunchAddSquares(const SquaresTask* tasks, uint32_t count, int64_t longest,
                      double* partial_sums, double* total, cudaStream_t stream) {
  const uint32_t blocks = std::min(BlocksFor(QuadsOf(longest)), kMaxPartialSums);
  Launch(SumSquares, blocks, kThreads, stream, tasks, count, partial_sums);
  Launch(AddPartialSums, 1, kThreads, stream, partial_sums, blocks, total);
}

}  // namespace weir
