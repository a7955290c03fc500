#pragma once

#include <optional>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// Chooses the ratio for `compression.ratio: auto`: the lowest at which the messages' size costs
// the workers no more than kBudget of a step.
//
// A push says how much time its worker spent on the exchange for each second of computing. That
// overhead is taken to be floor + cost / ratio. The floor is what no compression removes: round
// trips and the dense pass. To measure the floor, the job now and then runs one interval at another
// ratio, which is called a probe. Only a probe raises the ratio, and only if the gain is larger
// than the noise.
class RatioController {
 public:
  static constexpr double kBudget = 0.05;

  // `job` must outlive the controller.
  explicit RatioController(const Job& job);

  // The ratio for the workers' next pushes.
  float ratio() const { return probe_ && !probe_->during ? probe_->ratio : ratio_; }
  // The same ratio, but unchanged during a probe.
  double settled_ratio() const { return ratio_; }
  // Whether compression.max_ratio is far too low for the link.
  bool max_ratio_too_low() const { return max_ratio_too_low_; }

  void Record(const Push& push, size_t participants, double now);

 private:
  struct Probe {
    float ratio;
    // The overheads of the interval before the probe, and of the probe itself.
    double before;
    std::optional<double> during;
  };

  double TypicalOverhead(size_t participants);
  void AfterInterval(double overhead);
  void AfterProbe(Probe probe, double overhead);
  double Budget() const;
  void NoteNoise(double one, double other);
  bool Significant(double cost) const { return cost > 2 * noise_.value_or(0); }
  void Scale(double factor);

  const Job& job_;
  float ratio_;
  std::optional<Probe> probe_;
  std::optional<double> floor_;
  std::optional<double> noise_;  // the usual difference of two intervals at one ratio
  int intervals_ = 0;            // since the last probe
  bool max_ratio_too_low_ = false;

  // These describe the present interval.
  int64_t ignored_pushes_ = 0;  // pushes whose overhead is still that of an earlier ratio
  double began_ = 0;
  std::vector<float> overheads_;
};

}  // namespace weir
