#pragma once

#include <string>
#include <vector>

#include "common/params/block_store.h"

namespace weir {

// The factor by which training.optimizer.adjust_rate raises the learning rate of an optimizer that
// divides by the gradient's size. python/weir/torch/_adjust.py has the same rule for scripts, and
// derives it.
class NoiseGain {
 public:
  // `share` is the step's weight in the average over workers.
  double Factor(float share) const;

  // Call after step `number` of the optimizer, while its gradient is still in the store.
  Status Observe(int64_t number, const BlockStore& store, Device& device);

  // The state as text, for a worker's saved state. Load ignores any other text.
  std::string Save() const;
  void Load(const std::string& text);

 private:
  // The estimated part of the square of a gradient that is not noise.
  double signal_ = 1;
  // '+', '-' or '0' for each sampled value of the last step's gradient, if the next is measured.
  std::string signs_;
};

}  // namespace weir
