#include "worker/cpu/convolution.h"

#include <cmath>
#include <numeric>

#include "common/params/device/cpu_passes.h"
#include "worker/cpu/dense_products.h"
#include "worker/cpu/layer_passes.h"

namespace weir {
namespace {

constexpr int64_t kTilePositions = 384;
constexpr int64_t kMostWindowValues = int64_t{1} << 22;
// The weight gradient is summed in at most this many parts, whatever the number of threads.
constexpr int64_t kMostParts = 32;
constexpr int64_t kMostPartValues = int64_t{1} << 24;

// A range of consecutive output positions in one sample.
struct Tile {
  int64_t row;
  int64_t first;
  int64_t count;
};

struct Tiling {
  ConvShape shape;
  int64_t side = std::clamp<int64_t>(kMostWindowValues / shape.taps(), 1,
                                     std::min(kTilePositions, shape.positions()));
  int64_t per_row = (shape.positions() + side - 1) / side;
  // An odd number of cache lines, so that successive rows fall into different cache sets.
  int64_t pitch =
      (side + kCacheLineFloats - 1) / kCacheLineFloats * kCacheLineFloats | kCacheLineFloats;

  int64_t count() const { return shape.rows * per_row; }
  Tile At(int64_t index) const {
    const int64_t first = index % per_row * side;
    return {index / per_row, first, std::min(side, shape.positions() - first)};
  }
  int64_t OutputAt(const Tile& tile) const {
    return tile.row * shape.filters * shape.positions() + tile.first;
  }
  int64_t InputAt(const Tile& tile, int64_t tap) const {
    return (tile.row * shape.channels + tap / shape.kernel) * shape.length +
           tile.first * shape.stride + tap % shape.kernel;
  }

  // Copies the tile's input windows into a matrix of taps x tile.count values, whose rows are
  // `pitch` apart.
  const float* Unfold(const Tile& tile, const float* x, Scratch<float>& scratch) const {
    float* windows = scratch.AtLeast(shape.taps() * pitch);
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const float* from = x + InputAt(tile, tap);
      float* to = windows + tap * pitch;
      if (shape.stride == 1) {
        std::copy_n(from, tile.count, to);
      } else {
        for (int64_t i = 0; i < tile.count; ++i) to[i] = from[i * shape.stride];
      }
    }
    return windows;
  }

  // The reverse of Unfold: adds each value of the windows to the input that it belongs to.
  void Fold(const Tile& tile, const float* windows, float* dx) const {
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const float* from = windows + tap * pitch;
      float* to = dx + InputAt(tile, tap);
      if (shape.stride == 1) {
        AddValues({from, static_cast<size_t>(tile.count)}, 1, to);
      } else {
        for (int64_t i = 0; i < tile.count; ++i) to[i * shape.stride] += from[i];
      }
    }
  }
};

// Returns the index of the first greatest value, or of a NaN if there is one.
int64_t Greatest(const float* values, int64_t count) {
  int64_t best = 0;
  float most = values[0];
  for (int64_t i = 1; i < count; ++i) {
    const bool better = values[i] > most || std::isnan(values[i]);
    best = better ? i : best;
    most = better ? values[i] : most;
  }
  return best;
}

}  // namespace

void Convolutions::Forward(ConvShape shape, const float* x, const float* weights, const float* bias,
                           Activation activation, float* y) {
  const Tiling tiling{shape};
  const int64_t positions = shape.positions();
  pool_.ForEach(tiling.count(), [&](size_t index, size_t thread) {
    const Tile tile = tiling.At(static_cast<int64_t>(index));
    float* out = y + tiling.OutputAt(tile);
    for (int64_t filter = 0; filter < shape.filters; ++filter)
      std::fill_n(out + filter * positions, tile.count, bias[filter]);
    MultiplyOnThisThread({shape.filters,
                          tile.count,
                          shape.taps(),
                          {weights, shape.taps()},
                          {tiling.Unfold(tile, x, windows_[thread]), tiling.pitch},
                          out,
                          positions},
                         /*add=*/true);
    for (int64_t filter = 0; activation != Activation::kNone && filter < shape.filters; ++filter) {
      float* values = out + filter * positions;
      ActivateValues(activation, tile.count, values, nullptr, values);
    }
  });
}

void Convolutions::WeightGradient(ConvShape shape, const float* x, const float* dy,
                                  float* d_weights, float* d_bias) {
  const Tiling tiling{shape};
  const int64_t positions = shape.positions();
  const int64_t size = shape.filters * shape.taps();
  const int64_t parts =
      std::clamp<int64_t>(kMostPartValues / size, 1, std::min(kMostParts, tiling.count()));
  float* later_parts = partial_sums_.AtLeast((parts - 1) * size);
  pool_.ForEach(parts, [&](size_t index, size_t thread) {
    const auto part = static_cast<int64_t>(index);
    float* sums = part == 0 ? d_weights : later_parts + (part - 1) * size;
    const int64_t first = tiling.count() * part / parts;
    for (int64_t at = first; at < tiling.count() * (part + 1) / parts; ++at) {
      const Tile tile = tiling.At(at);
      MultiplyOnThisThread({shape.filters,
                            shape.taps(),
                            tile.count,
                            {dy + tiling.OutputAt(tile), positions},
                            {tiling.Unfold(tile, x, windows_[thread]), tiling.pitch, true},
                            sums,
                            shape.taps()},
                           /*add=*/at > first);
    }
  });
  ForTiles(pool_, size, kTileValues, [&](int64_t at, int64_t count, size_t) {
    for (int64_t part = 1; part < parts; ++part)
      AddValues({later_parts + (part - 1) * size + at, static_cast<size_t>(count)}, 1,
                d_weights + at);
  });
  pool_.ForEach(shape.filters, [&](size_t filter, size_t /*thread*/) {
    double sum = 0;
    for (int64_t row = 0; row < shape.rows; ++row) {
      const float* slopes = dy + (row * shape.filters + filter) * positions;
      sum = std::reduce(slopes, slopes + positions, sum);
    }
    d_bias[filter] = static_cast<float>(sum);
  });
}

// Neighbouring tiles add to the same inputs, so one thread does a whole sample.
void Convolutions::InputGradient(ConvShape shape, const float* dy, const float* weights,
                                 float* dx) {
  const Tiling tiling{shape};
  pool_.ForEach(shape.rows, [&](size_t index, size_t thread) {
    const auto row = static_cast<int64_t>(index);
    std::fill_n(dx + row * shape.channels * shape.length, shape.channels * shape.length, 0.0F);
    float* windows = windows_[thread].AtLeast(shape.taps() * tiling.pitch);
    for (int64_t at = 0; at < tiling.per_row; ++at) {
      const Tile tile = tiling.At(row * tiling.per_row + at);
      MultiplyOnThisThread({shape.taps(),
                            tile.count,
                            shape.filters,
                            {weights, shape.taps(), true},
                            {dy + tiling.OutputAt(tile), shape.positions()},
                            windows,
                            tiling.pitch});
      tiling.Fold(tile, windows, dx);
    }
  });
}

void Convolutions::MaxPool(PoolShape shape, const float* x, float* y) {
  ForTiles(pool_, shape.planes, kTileValues / shape.length + 1,
           [&](int64_t first, int64_t count, size_t) {
             for (int64_t plane = first; plane < first + count; ++plane) {
               for (int64_t at = 0; at < shape.positions(); ++at) {
                 const float* window = x + plane * shape.length + at * shape.size;
                 y[plane * shape.positions() + at] = window[Greatest(window, shape.size)];
               }
             }
           });
}

void Convolutions::MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) {
  ForTiles(pool_, shape.planes, kTileValues / shape.length + 1,
           [&](int64_t first, int64_t count, size_t) {
             std::fill_n(dx + first * shape.length, count * shape.length, 0.0F);
             for (int64_t plane = first; plane < first + count; ++plane) {
               for (int64_t at = 0; at < shape.positions(); ++at) {
                 const int64_t window = plane * shape.length + at * shape.size;
                 dx[window + Greatest(x + window, shape.size)] = dy[plane * shape.positions() + at];
               }
             }
           });
}

}  // namespace weir
