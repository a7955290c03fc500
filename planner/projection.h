// Projects how much data and how large a model are needed to reach an error, with the power laws of
// Hestness et al.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

// The best model that was found for one amount of data.
struct SizedRun {
  double samples = 0;
  double error = 0;
  double parameters = 0;
};

// Each path is a job's `output` folder, or a table with the columns samples, error and parameters.
StatusOr<std::vector<SizedRun>> ReadSizedRuns(const std::vector<std::string>& paths);

struct Estimate {
  double value = 0;
  // A 90% confidence interval from the scatter of the runs. It is empty with only two runs, and its
  // upper end may be infinite.
  std::optional<std::pair<double, double>> interval;
};

// The fitted laws are error = a x samples^b and weights = c x samples^d.
struct Projection {
  double a = 0;
  Estimate b;
  double c = 0;
  Estimate d;
  // The samples and weights that the target error needs.
  Estimate samples;
  Estimate parameters;
  SizedRun largest;  // the run with the most samples
};

// Fails as bad input unless the runs have at least two amounts of data, their error falls with more
// data, and the target is at most the worst run's error and can be reached.
StatusOr<Projection> Project(const std::vector<SizedRun>& runs, double target_error);

}  // namespace weir
