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
// trips and the dense pass. A stretch at another ratio now and then tells the two apart. Only such
// a probe raises the ratio, and only by more than noise explains.
class RatioController {
 public:
  static constexpr double kBudget = 0.05;

  // `job` must outlive the governor.
  explicit RatioController(const Job& job);

  // For the workers' next pushes.
  float ratio() const { return probe_ && !probe_->during ? probe_->ratio : ratio_; }
  // The same without the stretches that only measure.
  double settled_ratio() const { return ratio_; }
  // compression.max_ratio is far too low for the link.
  bool max_ratio_too_low() const { return max_ratio_too_low_; }

  void Record(const Push& push, size_t participants, double now);

 private:
  struct Probe {
    float ratio;
    // Overheads.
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
  std::optional<double> noise_;  // between two stretches at one ratio
  int intervals_ = 0;            // since the last probe
  bool max_ratio_too_low_ = false;

  // The present stretch.
  int64_t ignored_pushes_ = 0;  // pushes whose overhead is still that of an earlier ratio
  double began_ = 0;
  std::vector<float> overheads_;
};

}  // namespace weir
