#include "common/job/plan.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace weir {

Plan::Plan(const TrainingSpec& training, int64_t samples, int workers)
    : schedule_(training.schedule),
      lr_(training.optimizer.lr),
      samples_(samples > 0 ? samples : int64_t{1} << 60),
      step_samples_(training.batch_size * workers),
      steps_per_epoch_((samples_ + step_samples_ - 1) / step_samples_),
      total_steps_(training.steps > 0 ? training.steps : training.epochs * steps_per_epoch_),
      total_samples_(PositionOf(total_steps_)),
      eval_every_(training.eval_every > 0 ? training.eval_every : steps_per_epoch_) {}

int64_t Plan::StepAt(int64_t position) const {
  return position / samples_ * steps_per_epoch_ + position % samples_ / step_samples_;
}

int64_t Plan::PositionOf(int64_t step) const {
  return step / steps_per_epoch_ * samples_ + step % steps_per_epoch_ * step_samples_;
}

double Plan::RateAt(int64_t position) const {
  const int64_t step = StepAt(position);
  if (step < schedule_.warmup_steps) {
    return lr_ * static_cast<double>(step + 1) / static_cast<double>(schedule_.warmup_steps);
  }
  return lr_ * Decay(step);
}

double Plan::Decay(int64_t step) const {
  const double done =
      static_cast<double>(step - schedule_.warmup_steps) /
      static_cast<double>(std::max<int64_t>(total_steps_ - schedule_.warmup_steps, 1));
  switch (schedule_.type) {
    case ScheduleType::kLinear:
      return 1 - done;
    case ScheduleType::kCosine:
      return (1 + std::cos(std::numbers::pi * done)) / 2;
    case ScheduleType::kStep: {
      const int64_t drops =
          step / (schedule_.every_steps + schedule_.every_epochs * steps_per_epoch_);
      return std::pow(schedule_.gamma, drops);
    }
    case ScheduleType::kConstant:
      break;
  }
  return 1;
}

}  // namespace weir
