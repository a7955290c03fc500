#pragma once

#include "worker/cpu/product.h"
#include "worker/cpu/tiles.h"

namespace weir {

// Float32 products that skip the zeros of `a`. ReLU and dropout make half or more of a layer's
// inputs and slopes zero, and sparse libraries pay only at far lower densities than that.
//
// A tile of b is copied to where it stays in the first-level cache. Each nonzero value of `a` then
// adds one row of the tile to sums in registers. Loads bound that, so a few rows of `a` share them.
class SparseProducts {
 public:
  // `pool` must outlive the products.
  explicit SparseProducts(ThreadPool& pool) : pool_(pool), scratch_(pool.size()) {}

  // The first columns for which this is the faster way: whole panels, or none.
  static int64_t Columns(const Product& product);

  // `product.n` is such a number. Returns the sum of the result's squares.
  double Multiply(const Product& product);

 private:
  ThreadPool& pool_;
  std::vector<Scratch<float>> scratch_;  // by thread
  Scratch<float> pieces_;
  Scratch<uint64_t> marks_;
  std::vector<float> squares_;  // by band and panel
};

}  // namespace weir
