// How the loss falls with the steps, fitted to short runs.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

struct LossCurve {
  struct Point {
    double steps;
    double loss;
  };
  std::vector<Point> points;  // by rising steps
  double stale_workers = 1;   // the run's workers, or 1 if it was in sync
  bool training = false;      // the loss is not of held-out data
  double lag = 0;             // steps by which a point was reported later
};

struct LossCurves {
  std::vector<LossCurve> curves;
  std::string kind;  // train, validation or test
  double samples_per_step = 0;
  std::vector<int64_t> parameters;  // of each run; 0 if it has no summary
};

// Each path is a job's `output` or its history.jsonl. With no `kind`, it is the first of
// validation, test and train of which every run has enough.
StatusOr<LossCurves> ReadLossCurves(const std::vector<std::string>& paths, const std::string& kind);

// loss = scale x steps^-power + floor in sync. Otherwise the same loss takes
// 1 + staleness_cost x (sqrt(workers) - 1) times the steps.
struct LossModel {
  double scale = 0;
  double power = 0;
  double floor = 0;
  double lag = 0;
  double staleness_cost = 0;
  bool staleness_measured = false;
  size_t points = 0;
  double last_step = 0;
  // The fit says nothing of the steps before its first, so there these points answer.
  double first_step = 0;
  std::vector<LossCurve::Point> early;

  // In sync.
  StatusOr<double> StepsTo(double loss) const;
  std::string ToString() const;
};

StatusOr<LossModel> FitLossModel(const std::vector<LossCurve>& curves);

}  // namespace weir
