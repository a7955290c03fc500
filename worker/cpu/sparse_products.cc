#include "worker/cpu/sparse_products.h"

#include <numeric>

#include "common/base/random.h"
#include "worker/cpu/layer_passes.h"
#include "worker/cpu/sparse_passes.h"

namespace weir {
namespace {

// A band is a range of rows of `a`. It is small enough for its sums to stay in the L2 cache.
constexpr int64_t kMostBandRows = 86 * kSparseGroup;
constexpr int64_t kMostColumns = 256;
constexpr int64_t kLeastSide = 32;
constexpr int kSamples = 256;
// At these densities, with zeros at random places, the loops are as fast as oneDNN. The limit is
// lower for a thin product, in which copying takes a larger share of the time.
constexpr double kMostDensity = 0.65;
constexpr double kMostThinDensity = 0.4;
constexpr int64_t kThinSide = 128;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

double SampledDensity(const Product& p) {
  int nonzero = 0;
  for (int i = 0; i < kSamples; ++i) {
    const auto at = static_cast<int64_t>(RandomBits(0, i) % (p.m * p.k));
    nonzero += *p.a.From(at / p.k, at % p.k).values != 0 ? 1 : 0;
  }
  return double{1} * nonzero / kSamples;
}

// Copies the first rows and columns of `factor` to `out`, in row-major order with rows `pitch`
// apart.
void CopyByRows(const Factor& factor, int64_t rows, int64_t columns, float* out, int64_t pitch) {
  if (factor.transposed) return Transpose(columns, rows, factor.values, factor.stride, out, pitch);
  if (columns == pitch) return CopyRows(rows, columns, factor.values, factor.stride, out);
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(factor.values + row * factor.stride, columns, out + row * pitch);
}

}  // namespace

int64_t SparseProducts::Columns(const Product& product) {
  const int64_t panel = SparsePanel();
  const int64_t side = std::min(product.m, product.k);
  if (panel == 0 || product.n < panel || side < kLeastSide ||
      SampledDensity(product) > (side < kThinSide ? kMostThinDensity : kMostDensity))
    return 0;
  return product.n / panel * panel;
}

// `a` is first copied into pieces of one band's rows and kSparseDepth columns, padded with zeros.
double SparseProducts::Multiply(const Product& p) {
  const int64_t panel = SparsePanel();
  const int64_t panels = p.n / panel;
  const int64_t tiles = DivideUp(p.k, kSparseDepth);
  const int64_t bands = DivideUp(p.m, kMostBandRows);
  const int64_t height = DivideUp(p.m, bands * kSparseGroup) * kSparseGroup;
  const auto rows = [&](int64_t band) { return std::min(height, p.m - band * height); };
  const auto depth = [&](int64_t tile) {
    return std::min(kSparseDepth, p.k - tile * kSparseDepth);
  };
  float* pieces = pieces_.AtLeast((bands * tiles * height + kSparseGroup) * kSparseDepth);
  uint64_t* marks = marks_.AtLeast(bands * tiles * height);

  ForTiles(pool_, bands * tiles, 1, [&](int64_t i, int64_t, size_t) {
    const int64_t band = i / tiles;
    const int64_t tile = i % tiles;
    float* piece = pieces + i * height * kSparseDepth;
    std::fill(piece + (depth(tile) < kSparseDepth ? 0 : rows(band) * kSparseDepth),
              piece + height * kSparseDepth, 0.0F);
    CopyByRows(p.a.From(band * height, tile * kSparseDepth), rows(band), depth(tile), piece,
               kSparseDepth);
    MarkNonzeros(height, piece, marks + i * height);
  });

  // Several panels are processed together, so that they share the reads of `a`. The grouping does
  // not change any sum.
  const int64_t together =
      std::clamp<int64_t>(bands * panels / std::ssize(pool_) / 2, 1, kMostColumns / panel);
  squares_.resize(bands * panels);
  const int64_t groups = DivideUp(panels, together);
  ForTiles(pool_, bands * groups, 1, [&](int64_t i, int64_t, size_t thread) {
    const int64_t band = i / groups;
    const int64_t first = i % groups * together;
    const int64_t count = std::min(together, panels - first);
    const Product part = p.Rows(band * height, rows(band)).Columns(first * panel, count * panel);
    const auto tile_of_b = [&](int64_t turn) {
      return part.b.From(turn / count * kSparseDepth, turn % count * panel);
    };
    float* b = scratch_[thread].AtLeast((kSparseDepth + count * height) * panel);
    for (int64_t turn = 0; turn < tiles * count; ++turn) {
      const int64_t tile = turn / count;
      float* sums = b + (kSparseDepth + turn % count * height) * panel;
      float* c = part.c + turn % count * panel;
      CopyByRows(tile_of_b(turn), depth(tile), panel, b, panel);
      SparseTile::Ahead ahead{c, part.c_stride, part.m, panel};
      if (tile + 1 < tiles) {
        ahead = {tile_of_b(turn + 1).values, p.b.stride, depth((turn + 1) / count), panel};
        if (p.b.transposed) std::swap(ahead.rows, ahead.width);
      }
      const int64_t at = (band * tiles + tile) * height;
      squares_[band * panels + first + turn % count] =
          AddSparseTile({height, pieces + at * kSparseDepth, marks + at, b, sums, tile == 0, ahead,
                         c, part.c_stride, tile + 1 == tiles ? part.m : 0});
    }
  });
  return std::accumulate(squares_.begin(), squares_.end(), 0.0);
}

}  // namespace weir
