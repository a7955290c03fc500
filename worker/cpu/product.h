#pragma once

#include <cstdint>

namespace weir {

// A view of a matrix in row-major order or, if `transposed`, in column-major order. `stride` is the
// distance between those rows or columns.
struct Factor {
  const float* values;
  int64_t stride;
  bool transposed = false;

  // Returns the submatrix that begins at this row and column.
  Factor From(int64_t row, int64_t column) const {
    return {values + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
};

// The matrix product c = a b, where a is m x k, b is k x n, and c is m x n and row-major.
struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  Factor a;
  Factor b;
  float* c;
  int64_t c_stride;

  // These return the product that computes only some rows, or some columns, of c.
  Product Rows(int64_t first, int64_t count) const {
    return {count, n, k, a.From(first, 0), b, c + first * c_stride, c_stride};
  }
  Product Columns(int64_t first, int64_t count) const {
    return {m, count, k, a, b.From(0, first), c + first, c_stride};
  }
};

}  // namespace weir
