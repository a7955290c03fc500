#include "worker/cpu/sparse_passes.h"

#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/cpu/sparse_passes.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

#include "worker/cpu/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace weir::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::ScalableTag<float>;

constexpr int64_t kLanes = hn::MaxLanes(Wide());
constexpr int64_t kVectors = kLanes / 2;  // the sums take 24 of 32 registers, or 12 of 16
constexpr int64_t kPanel = kVectors * kLanes;

using Sums = std::array<hn::Vec<Wide>, kSparseGroup * kVectors>;

int64_t SparsePanelFor() { return kPanel; }

void CopyRowsFor(int64_t rows, int64_t width, const float* in, int64_t stride, float* out) {
  const Wide d;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < width; i += kLanes)
      hn::Store(hn::LoadU(d, in + row * stride + i), d, out + row * width + i);
  }
}

void MarkNonzerosFor(int64_t rows, const float* a, uint64_t* marks) {
  const Wide d;
  for (int64_t i = 0; i < rows * kSparseDepth; i += kLanes) {
    hn::StoreMaskBits(d, hn::Not(hn::Eq(hn::Load(d, a + i), hn::Zero(d))),
                      reinterpret_cast<uint8_t*>(marks) + i / 8);
  }
}

// Adds the columns of `a` in which exactly the rows in the bit set kRows are nonzero, and then goes
// on to the next set. Each set has its own loop, so that no branch depends on a value.
template <int kRows>
HWY_INLINE void AddPatterns(const float* a, const uint64_t* marks, const float* b, Sums& sums) {
  const Wide d;
  uint64_t columns = ~uint64_t{0};
#pragma GCC unroll 4
  for (int row = 0; row < kSparseGroup; ++row)
    columns &= (kRows >> row & 1) != 0 ? marks[row] : ~marks[row];
  for (; columns != 0; columns &= columns - 1) {
    const auto column = static_cast<uint64_t>(std::countr_zero(columns));
    const float* line = b + column * kPanel;
    // This prevents an indexed address, which would cost each multiply-add a second issue slot.
    asm("" : "+r"(line));
#pragma GCC unroll 8
    for (int64_t i = 0; i < kVectors; ++i) {
      auto factor = hn::Load(d, line + i * kLanes);
      if (std::popcount(unsigned{kRows}) > 1) asm("" : "+v"(factor.raw));  // forces a single load
#pragma GCC unroll 4
      for (int row = 0; row < kSparseGroup; ++row) {
        if ((kRows >> row & 1) == 0) continue;
        auto& sum = sums[row * kVectors + i];
        sum = hn::MulAdd(hn::Set(d, a[row * kSparseDepth + column]), factor, sum);
      }
    }
  }
  if constexpr (kRows + 1 < 1 << kSparseGroup) AddPatterns<kRows + 1>(a, marks, b, sums);
}

// The tile is passed by value, so that the compiler knows that no store changes it.
float AddSparseTileFor(const SparseTile tile) {
  const Wide d;
  auto squares = hn::Zero(d);
  const SparseTile::Ahead& ahead = tile.ahead;
  const int64_t fetched_at_once = (ahead.rows * kSparseGroup + tile.rows - 1) / tile.rows;
  for (int64_t row = 0, fetched = 0; row < tile.rows; row += kSparseGroup) {
    for (const int64_t end = std::min(fetched + fetched_at_once, ahead.rows); fetched < end;
         ++fetched) {
      for (int64_t at = 0; at < ahead.width; at += kCacheLineFloats)
        __builtin_prefetch(ahead.values + fetched * ahead.stride + at, 0, 2);
    }
    const float* a = tile.a + row * kSparseDepth;
#pragma GCC unroll 12
    for (int64_t at = 0; at < kSparseGroup * kSparseDepth; at += kCacheLineFloats)
      __builtin_prefetch(a + kSparseGroup * kSparseDepth + at);
    float* stored = tile.sums + row * kPanel;
    Sums sums;
#pragma GCC unroll 24
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = tile.first ? hn::Zero(d) : hn::Load(d, stored + i * kLanes);
    AddPatterns<1>(a, tile.marks + row, tile.b, sums);
#pragma GCC unroll 4
    for (int64_t r = 0; r < kSparseGroup; ++r) {
      float* out =
          row + r < tile.out_rows ? tile.out + (row + r) * tile.out_stride : stored + r * kPanel;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kVectors; ++i)
        hn::StoreU(sums[r * kVectors + i], d, out + i * kLanes);
      if (row + r >= tile.out_rows) continue;
#pragma GCC unroll 8
      for (int64_t i = r * kVectors; i < (r + 1) * kVectors; ++i)
        squares = hn::MulAdd(sums[i], sums[i], squares);
    }
  }
  return hn::GetLane(hn::SumOfLanes(d, squares));
}

#else

int64_t SparsePanelFor() { return 0; }
void CopyRowsFor(int64_t /*rows*/, int64_t /*width*/, const float* /*in*/, int64_t /*stride*/,
                 float* /*out*/) {}
void MarkNonzerosFor(int64_t /*rows*/, const float* /*a*/, uint64_t* /*marks*/) {}
float AddSparseTileFor(const SparseTile /*tile*/) { return 0; }

#endif

}  // namespace
}  // namespace weir::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weir {

HWY_EXPORT(SparsePanelFor);
HWY_EXPORT(CopyRowsFor);
HWY_EXPORT(MarkNonzerosFor);
HWY_EXPORT(AddSparseTileFor);

int64_t SparsePanel() { return HWY_DYNAMIC_DISPATCH(SparsePanelFor)(); }

void CopyRows(int64_t rows, int64_t width, const float* in, int64_t stride, float* out) {
  HWY_DYNAMIC_DISPATCH(CopyRowsFor)(rows, width, in, stride, out);
}

void MarkNonzeros(int64_t rows, const float* a, uint64_t* marks) {
  HWY_DYNAMIC_DISPATCH(MarkNonzerosFor)(rows, a, marks);
}

float AddSparseTile(const SparseTile& tile) { return HWY_DYNAMIC_DISPATCH(AddSparseTileFor)(tile); }

}  // namespace weir
#endif
