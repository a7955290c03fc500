// Compares a device's delta kernels with simple float64 references. Each function named *Error
// returns an error as Difference measures it. A failure of the device throws an exception.
#pragma once

#include "common/job/job.h"
#include "selftest/probe.h"

namespace weir {

struct Compressed {
  Delta delta;
  BlockStats stats;
  std::vector<float> residual;
};

// Compresses one block that has this residual. `hint` stands for the previous step's threshold.
Compressed CompressFrom(Device& device, const std::vector<float>& residual, Rule rule,
                        float hint = 0);

// The reference for Select::kLargest, which sorts all the values.
Delta Largest(const std::vector<float>& values, size_t count);
double Squares(const std::vector<float>& values);

// Takes 20 optimizer steps. The error is infinite if they change the replica's weights or do not
// clear the gradient.
double OptimizerError(Device& device, const OptimizerSpec& spec);
double ClipError(Device& device, double clip_norm);
double RuleError(Device& device, size_t size, Rule rule);
double ApplyError(Device& device, size_t size, float sign);
double SquaresError(Device& device, size_t size);

}  // namespace weir
