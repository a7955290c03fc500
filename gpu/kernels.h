// The functions that launch the CUDA kernels. None of them waits for its kernel. A failure to
// launch is left for cudaGetLastError.
#pragma once

#include <cuda_runtime_api.h>

#include "common/params/device/block_arrays.h"
#include "common/params/device/layer_kernels.h"
#include "common/params/device/optimizer_step.h"

namespace weir {

// The dense pass divides a block into tiles of this many weights, with one thread block for each.
inline constexpr uint32_t kTileSize = 4096;
inline constexpr uint32_t TilesOf(uint32_t size) { return (size + kTileSize - 1) / kTileSize; }

// The selection copies the magnitudes of a block's marked entries into a list if there are at most
// this many of them.
WEIR_ANY_DEVICE constexpr uint32_t ListedOf(uint32_t size) { return size / 4; }

struct CompressResult {
  uint32_t count;  // the number of entries in a sparse delta
  float magnitude;
  BlockStats stats;
};

// The inputs, scratch memory and outputs for compressing one block. Scratch memory is on the
// device, and the outputs are in pinned host memory.
struct CompressTask {
  BlockArrays block;
  float guess;             // the dense pass marks the entries at or above this
  uint32_t* marks;         // scratch: a bit for each weight of each tile
  uint32_t* selected;      // scratch: as long as `out`, for a sparse rule
  uint32_t* listed;        // scratch: ListedOf(size) magnitudes of marked entries
  double* tile_squares;    // scratch: one for each tile
  uint32_t* out;           // pinned: the entries, or a dense delta's values
  CompressResult* result;  // pinned
};

// Compresses `count` blocks with two launches: the dense pass and then the selection. `most_tiles`
// is the number of tiles in the largest block. `tasks` is on the device, and `sums` is pinned.
void LaunchCompress(const CompressTask* tasks, uint32_t count, uint32_t most_tiles,
                    const OptimizerStep& step, StepSums* sums, cudaStream_t stream);

// One delta to add to `target`. Its data is `count` 32-bit words, which are entries or float
// values.
struct ApplyTask {
  float* target;
  uint64_t first;  // the index of its first word in LaunchApply's `words`
  uint32_t count;
  bool dense;   // true if the words are values, and false if they are entries
  float scale;  // the sign, multiplied by the magnitude for a sparse delta
};

// Applies `count` deltas with one launch. `tasks` and `words` are on the device, and `longest` is
// the greatest ApplyTask::count.
void LaunchApply(const ApplyTask* tasks, uint32_t count, const uint32_t* words, uint32_t longest,
                 cudaStream_t stream);

// See DeltaKernels::ShrinkResiduals. `blocks` is on the device.
void LaunchShrink(const BlockArrays* blocks, uint32_t count, uint32_t most_tiles, float kept,
                  cudaStream_t stream);

inline constexpr uint32_t kMaxPartialSums = 2048;
struct SquaresTask {
  const float* values;
  int64_t count;
};
// Adds the sum of the squares of `count` arrays to *total, with two launches. `longest` is the
// length of the longest array, and `partial_sums` has room for kMaxPartialSums. All pointers are to
// device memory.
void LaunchAddSquares(const SquaresTask* tasks, uint32_t count, int64_t longest,
                      double* partial_sums, double* total, cudaStream_t stream);

// These compute what the methods of the same names in CommStream describe.
void LaunchAdd(float* target, const float* values, int64_t count, cudaStream_t stream);
void LaunchAdd(uint16_t* target, const uint16_t* values, int64_t count, cudaStream_t stream);
void LaunchScale(float* values, int64_t count, float factor, cudaStream_t stream);
void LaunchNarrow(uint16_t* to, const float* from, int64_t count, float factor,
                  cudaStream_t stream);
void LaunchWiden(float* to, const uint16_t* from, int64_t count, cudaStream_t stream);

// The remaining kernels run on the default stream, and LayerKernels describes what they compute.
// LaunchActivate first adds `bias`, which has `width` values, to each row of x, unless it is null.
void LaunchActivate(Activation activation, int64_t count, const float* x, const float* bias,
                    int64_t width, float* y);
void LaunchActivationGradient(Activation activation, int64_t count, const float* y,
                              float* gradient);
void LaunchColumnSums(int64_t rows, int64_t width, const float* values, float* sums);
void LaunchDropout(DropoutMask mask, int64_t count, const float* x, float* y);
inline constexpr uint32_t kMaxPartialScores = 8192;
void LaunchScore(Loss loss, int64_t rows, int64_t width, const float* outputs, const float* targets,
                 float* gradient, Score* partial_scores, Score* score);

// These rearrange the operands of conv1d's matrix products. Unfold and Fold convert between the
// layer's inputs and a matrix of [taps, rows x positions]. The next two convert between the layer's
// outputs and a matrix of [filters, rows x positions].
void LaunchUnfold(ConvShape shape, const float* x, float* matrix);
void LaunchFold(ConvShape shape, const float* matrix, float* dx);
void LaunchOutputsFromMatrix(ConvShape shape, const float* matrix, const float* bias,
                             Activation activation, float* y);
void LaunchOutputsToMatrix(ConvShape shape, const float* dy, float* matrix);
void LaunchFilterSums(ConvShape shape, const float* dy, float* sums);
void LaunchMaxPool(PoolShape shape, const float* x, float* y);
void LaunchMaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx);

}  // namespace weir
