// The launchers of the CUDA kernels. None waits; a failure is left for cudaGetLastError.
#pragma once

#include <cuda_runtime_api.h>

#include "common/params/device/block_arrays.h"
#include "common/params/device/layer_kernels.h"
#include "common/params/device/optimizer_step.h"

namespace weir {

// The dense pass works on tiles of this many weights, one thread block each.
inline constexpr uint32_t kTileSize = 4096;
inline constexpr uint32_t TilesOf(uint32_t size) { return (size + kTileSize - 1) / kTileSize; }

// The selection lists the marked entries' magnitudes if there are at most this many.
WEIR_ANY_DEVICE constexpr uint32_t ListedOf(uint32_t size) { return size / 4; }

struct CompressResult {
  uint32_t count;  // of sparse entries
  float magnitude;
  BlockStats stats;
};

// One block's part in a release.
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

// Two launches for all blocks: the dense pass, then the selection. `tasks` is on the device,
// and `sums` is pinned.
void LaunchCompress(const CompressTask* tasks, uint32_t count, uint32_t most_tiles,
                    const OptimizerStep& step, StepSums* sums, cudaStream_t stream);

struct ApplyTask {
  float* target;
  uint64_t first;  // index into the words of the launch
  uint32_t count;
  bool dense;   // the words are values, not entries
  float scale;  // the sign, times the magnitude if sparse
};

void LaunchApply(const ApplyTask* tasks, uint32_t count, const uint32_t* words, uint32_t longest,
                 cudaStream_t stream);

inline constexpr uint32_t kMaxPartialSums = 2048;
struct SquaresTask {
  const float* values;
  int64_t count;
};
// Two launches for all arrays. `tasks` is on the device.
void LaunchAddSquares(const SquaresTask* tasks, uint32_t count, int64_t longest,
                      double* partial_sums, double* total, cudaStream_t stream);

// Lane gives their meaning.
void LaunchAdd(float* target, const float* values, int64_t count, cudaStream_t stream);
void LaunchAdd(uint16_t* target, const uint16_t* values, int64_t count, cudaStream_t stream);
void LaunchScale(float* values, int64_t count, float factor, cudaStream_t stream);
void LaunchNarrow(uint16_t* to, const float* from, int64_t count, float factor,
                  cudaStream_t stream);
void LaunchWiden(float* to, const uint16_t* from, int64_t count, cudaStream_t stream);

// These run on the default stream. LayerKernels gives their meaning; `bias` may be null.
void LaunchActivate(Activation activation, int64_t count, const float* x, const float* bias,
                    int64_t width, float* y);
void LaunchActivationGradient(Activation activation, int64_t count, const float* y,
                              float* gradient);
void LaunchColumnSums(int64_t rows, int64_t width, const float* values, float* sums);
void LaunchDropout(DropoutMask mask, int64_t count, const float* x, float* y);
inline constexpr uint32_t kMaxPartialScores = 8192;
void LaunchScore(Loss loss, int64_t rows, int64_t width, const float* outputs, const float* targets,
                 float* gradient, Score* partial_scores, Score* score);

// For conv1d. A sheet is taps or filters x (rows x positions): Unfold and Fold go between one and
// the layer's inputs, and the next two between one and its outputs.
void LaunchUnfold(ConvShape shape, const float* x, float* matrix);
void LaunchFold(ConvShape shape, const float* matrix, float* dx);
void LaunchOutputsFromMatrix(ConvShape shape, const float* matrix, const float* bias,
                             Activation activation, float* y);
void LaunchOutputsToMatrix(ConvShape shape, const float* dy, float* matrix);
void LaunchFilterSums(ConvShape shape, const float* dy, float* sums);
void LaunchMaxPool(PoolShape shape, const float* x, float* y);
void LaunchMaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx);

}  // namespace weir
