// The loops of SparseProducts, vectorised for the instruction set found at run time.
#pragma once

#include <cstdint>

namespace weir {

// A tile of b has this many rows of SparsePanel() values: at most 32 KiB.
inline constexpr int64_t kSparseDepth = 64;
// The rows of `a` whose sums are in registers at once.
inline constexpr int64_t kSparseGroup = 3;

// A few vectors, or 0 for an instruction set on which these loops do not pay.
int64_t SparsePanel();

// `width` is a multiple of 16, and `out` is aligned and without gaps.
void CopyRows(int64_t rows, int64_t width, const float* in, int64_t stride, float* out);

// For each row of kSparseDepth values, sets a bit for each that is not zero. A NaN is not.
void MarkNonzeros(int64_t rows, const float* a, uint64_t* marks);

// sums += a b. All are aligned and without gaps, and `rows` is a multiple of kSparseGroup.
struct SparseTile {
  // Memory that is needed next, and is fetched meanwhile.
  struct Ahead {
    const float* values;
    int64_t stride;
    int64_t rows;
    int64_t width;
  };

  int64_t rows;
  const float* a;
  const uint64_t* marks;
  const float* b;
  float* sums;
  bool first;  // the sums start from zero
  Ahead ahead;
  // The first `out_rows` go here instead, as the last tile's do.
  float* out;
  int64_t out_stride;
  int64_t out_rows;
};
// Returns the sum of the squares of what it has put in `out`.
float AddSparseTile(const SparseTile& tile);

}  // namespace weir
