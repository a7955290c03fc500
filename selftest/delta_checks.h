// The delta kernels beside plain float64 references. An error is measured as by Difference, and is
// infinite for a wrong position or a touched input. A failure of the device throws.
#pragma once

#include "common/job/job.h"
#include "selftest/probe.h"

namespace weir {

struct Compressed {
  Delta delta;
  BlockStats stats;
  std::vector<float> residual;
};

Compressed CompressFrom(Device& device, const std::vector<float>& residual, Rule rule,
                        float hint = 0);

// The naive twin of the selection: sort everything.
Delta Largest(const std::vector<float>& values, size_t count);
double Squares(const std::vector<float>& values);

double OptimizerError(Device& device, const OptimizerSpec& spec);
double ClipError(Device& device, double clip_norm);
double RuleError(Device& device, size_t size, Rule rule);
double ApplyError(Device& device, size_t size, float sign);
double SquaresError(Device& device, size_t size);

}  // namespace weir
