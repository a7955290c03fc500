#pragma once

#include "worker/cpu/product.h"
#include "worker/cpu/tiles.h"

namespace weir {

// Computes float32 matrix products and skips the zeros of `a`. ReLU and dropout make half or more
// of a layer's inputs and gradients zero, but sparse matrix libraries are faster only at far lower
// densities.
//
// Each tile of b is copied to a buffer that stays in the L1 cache. Each nonzero value of `a` then
// adds a multiple of one row of the tile to sums in registers. Loads limit the speed of that, so
// several rows of `a` share each load.
class SparseProducts {
 public:
  // `pool` must outlive this object.
  explicit SparseProducts(ThreadPool& pool) : pool_(pool), scratch_(pool.size()) {}

  // Returns how many of the product's first columns this class should compute: all its whole
  // panels, or 0 if DenseProducts would be faster.
  static int64_t Columns(const Product& product);

  // `product.n` must be a multiple of SparsePanel(). Returns the sum of the result's squares.
  double Multiply(const Product& product);

 private:
  ThreadPool& pool_;
  std::vector<Scratch<float>> scratch_;  // by thread
  Scratch<float> pieces_;
  Scratch<uint64_t> marks_;
  std::vector<float> squares_;  // by band and panel
};

}  // namespace weir
