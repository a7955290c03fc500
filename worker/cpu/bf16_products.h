#pragma once

#include "worker/cpu/product.h"
#include "worker/cpu/tiles.h"

namespace weir {

// Computes matrix products with oneDNN after rounding both factors to bfloat16. The sums are
// float32.
class Bf16Products {
 public:
  // Whether the CPU has bfloat16 instructions, which are AVX512-BF16 or AMX.
  static bool Native();
  // Whether oneDNN can at least emulate those instructions. Emulation is slower than float32.
  static bool Possible();

  // `pool` must outlive this object.
  explicit Bf16Products(ThreadPool& pool);
  ~Bf16Products();

  void Multiply(const Product& product);

 private:
  class Multiplier;

  ThreadPool& pool_;
  Scratch<uint16_t> shared_;             // the factor that all tiles have in common
  std::vector<Multiplier> multipliers_;  // by thread
};

}  // namespace weir
