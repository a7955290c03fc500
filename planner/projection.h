// How much data, and how large a model, an error would take: the power laws of Hestness et al.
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

// Each path is a job's `output`, or a table with those three columns.
StatusOr<std::vector<SizedRun>> ReadSizedRuns(const std::vector<std::string>& paths);

struct Estimate {
  double value = 0;
  // A 90% interval from the runs' scatter, which two runs do not have. It may be unbounded.
  std::optional<std::pair<double, double>> interval;
};

// error = a x samples^b and weights = c x samples^d
struct Projection {
  double a = 0;
  Estimate b;
  double c = 0;
  Estimate d;
  // For the target error.
  Estimate samples;
  Estimate parameters;
  SizedRun largest;  // of the runs, by its samples
};

StatusOr<Projection> Project(const std::vector<SizedRun>& runs, double target_error);

}  // namespace weir
