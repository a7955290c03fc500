// The loops of SparseProducts, vectorised for the instruction set found at run time.
#pragma once

#include <cstdint>

namespace weir {

// A tile of b has this many rows of SparsePanel() values, which is at most 32 KiB.
inline constexpr int64_t kSparseDepth = 64;
// The number of rows of `a` whose sums are in registers at once.
inline constexpr int64_t kSparseGroup = 3;

// The width of a panel, which is the columns of b that are processed together. It is a few vectors
// wide, or 0 for an instruction set on which these loops are no faster than oneDNN.
int64_t SparsePanel();

// Copies rows to `out`, which is aligned and contiguous. `width` must be a multiple of 16.
void CopyRows(int64_t rows, int64_t width, const float* in, int64_t stride, float* out);

// Writes a word for each row of kSparseDepth values, with a bit set for each nonzero value. A NaN
// counts as nonzero.
void MarkNonzeros(int64_t rows, const float* a, uint64_t* marks);

// The arguments of sums += a b for one tile. The arrays are aligned and contiguous, and `rows` is a
// multiple of kSparseGroup.
struct SparseTile {
  // Memory that the next tile needs, which is prefetched while this one is computed.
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
  bool first;  // whether the sums start from zero
  Ahead ahead;
  // The first `out_rows` rows of the result are stored here instead of in `sums`. Only the last
  // tile has any.
  float* out;
  int64_t out_stride;
  int64_t out_rows;
};
// Returns the sum of the squares of the values that it stored in `out`.
float AddSparseTile(const SparseTile& tile);

}  // namespace weir
