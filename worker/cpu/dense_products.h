#pragma once

#include "worker/cpu/product.h"
#include "worker/cpu/tiles.h"

namespace weir {

// On the calling thread. With `add`, the product is added to what c holds.
void MultiplyHere(const Product& p, bool add = false);

// Float32 products on oneDNN.
class DenseProducts {
 public:
  // `pool` must outlive the products.
  explicit DenseProducts(ThreadPool& pool) : pool_(pool) {}

  void Multiply(const Product& product);

 private:
  void MultiplyTurned(const Product& product);

  ThreadPool& pool_;
  Scratch<float> turned_;
};

}  // namespace weir
