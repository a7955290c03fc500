// Predicts the number of steps needed to reach a loss, from the loss curves of short runs.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

// The loss of one run over its steps.
struct LossCurve {
  struct Point {
    double steps;
    double loss;
  };
  std::vector<Point> points;  // in increasing order of steps
  double stale_workers = 1;   // the number of workers, or 1 if the run's mode was sync
  bool training = false;      // whether this is the training loss, and not a held-out loss
  double lag = 0;             // each point was reported this many steps after its `steps`
};

struct LossCurves {
  std::vector<LossCurve> curves;
  std::string kind;  // train, validation or test
  double samples_per_step = 0;
  std::vector<int64_t> parameters;  // each run's number of weights; 0 if it has no summary
};

// Each path is a job's `output` folder or its history.jsonl. If `kind` is empty, it uses the first
// of the validation, test and training loss for which every run has five points. It fails if the
// runs' global batch sizes differ by more than 10%.
StatusOr<LossCurves> ReadLossCurves(const std::vector<std::string>& paths, const std::string& kind);

// In sync mode, loss = scale x steps^-power + floor. In the other modes, reaching the same loss
// takes 1 + staleness_cost x (sqrt(workers) - 1) times as many steps.
struct LossModel {
  double scale = 0;
  double power = 0;
  double floor = 0;
  double lag = 0;
  double staleness_cost = 0;
  bool staleness_measured = false;
  size_t points = 0;
  double last_step = 0;
  // The formula is fitted only to steps from `first_step` on. A loss that was reached earlier is
  // looked up in the measured points in `early`.
  double first_step = 0;
  std::vector<LossCurve::Point> early;

  // Returns the steps needed to reach the loss in sync mode. It fails if 10^9 are not enough.
  StatusOr<double> StepsTo(double loss) const;
  std::string ToString() const;

  // The other curves that fit about as well, as their scale, power and floor, and the standard
  // deviation of the points around the best one.
  std::vector<std::array<double, 3>> plausible;
  double noise = 0;

  // The fewest and the most steps that those curves allow. The second may be infinite.
  std::pair<double, double> RangeTo(double loss) const;
};

// There must be at least one curve, and each must have points. It fits staleness_cost only if the
// curves differ in `stale_workers`, and fails if the loss does not fall.
StatusOr<LossModel> FitLossModel(const std::vector<LossCurve>& curves);

}  // namespace weir
