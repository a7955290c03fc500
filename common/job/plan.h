#pragma once

#include <cstdint>

#include "common/job/job.h"

namespace weir {

// The length of a job and its learning-rate schedule. A position counts samples from the start of
// the job through all epochs, so position / samples is the epoch. A step is one batch for each
// planned worker. The last step of an epoch may have fewer samples.
class Plan {
 public:
  // `samples` is the size of the training data. If it is 0, as for a script, the epoch never ends.
  Plan(const TrainingSpec& training, int64_t samples, int workers);

  int64_t samples() const { return samples_; }
  int64_t total_samples() const { return total_samples_; }
  int64_t total_steps() const { return total_steps_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t eval_every() const { return eval_every_; }  // in steps

  // StepAt returns the step, counted from 0, to which a position belongs. PositionOf returns the
  // first position of a step.
  int64_t StepAt(int64_t position) const;
  int64_t PositionOf(int64_t step) const;

  // Returns the learning rate for the sample at `position`.
  double RateAt(int64_t position) const;

 private:
  double Decay(int64_t step) const;

  ScheduleSpec schedule_;
  double lr_;
  int64_t samples_;
  int64_t step_samples_;
  int64_t steps_per_epoch_;
  int64_t total_steps_;
  int64_t total_samples_;
  int64_t eval_every_;
};

}  // namespace weir
