#pragma once

#include <cstdint>

namespace weir {

// A matrix that lies in memory by rows or, if transposed, by columns, `stride` apart.
struct Factor {
  const float* values;
  int64_t stride;
  bool transposed = false;

  // The part from this row and column on.
  Factor From(int64_t row, int64_t column) const {
    return {values + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
};

// c (m x n) = a (m x k) b (k x n)
struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  Factor a;
  Factor b;
  float* c;
  int64_t c_stride;

  Product Rows(int64_t first, int64_t count) const {
    return {count, n, k, a.From(first, 0), b, c + first * c_stride, c_stride};
  }
  Product Columns(int64_t first, int64_t count) const {
    return {m, count, k, a, b.From(0, first), c + first, c_stride};
  }
};

}  // namespace weir
