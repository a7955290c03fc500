#include "common/params/device/optimizer_step.h"

#include <cmath>

#include "common/job/job.h"

namespace weir {

OptimizerStep MakeOptimizerStep(const OptimizerSpec& spec, int64_t number, double rate) {
  OptimizerStep step;
  step.rate = static_cast<float>(rate);
  (spec.type == OptimizerType::kAdamW ? step.decoupled_decay : step.coupled_decay) =
      static_cast<float>(spec.weight_decay);
  step.momentum_decay = static_cast<float>(spec.momentum);
  step.nesterov = spec.nesterov;
  step.eps = static_cast<float>(spec.eps);
  if (spec.type == OptimizerType::kRmsProp || spec.is_adam()) {
    step.square_decay = static_cast<float>(spec.square_decay);
    step.square_gain = static_cast<float>(1 - spec.square_decay);
  }
  if (spec.is_adam()) {
    step.adam = true;
    step.momentum_gain = static_cast<float>(1 - spec.momentum);
    step.momentum_correction = static_cast<float>(1 / (1 - std::pow(spec.momentum, number)));
    step.square_correction =
        static_cast<float>(1 / std::sqrt(1 - std::pow(spec.square_decay, number)));
  }
  return step;
}

}  // namespace weir
