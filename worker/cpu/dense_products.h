#pragma once

#include "worker/cpu/product.h"
#include "worker/cpu/tiles.h"

namespace weir {

// Computes the product on the calling thread. With `add`, the product is added to what c holds.
void MultiplyOnThisThread(const Product& p, bool add = false);

// Computes float32 matrix products with oneDNN, on a pool of threads.
class DenseProducts {
 public:
  // `pool` must outlive this object.
  explicit DenseProducts(ThreadPool& pool) : pool_(pool) {}

  void Multiply(const Product& product);

 private:
  void MultiplyTransposed(const Product& product);

  ThreadPool& pool_;
  Scratch<float> transposed_;
};

}  // namespace weir
