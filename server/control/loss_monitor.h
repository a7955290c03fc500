#pragma once

#include <vector>

#include "common/protocol/statistics.h"

namespace weir {

// Watches the training loss for a job that diverges. It judges the losses in groups, by their order
// statistics, so that a few hard batches change nothing.
class LossMonitor {
 public:
  enum class Health : uint8_t {
    kGood,
    kSuspect,    // the loss is clearly above its best, which may pass
    kDiverging,  // it has stayed far above its best
    kRuined,     // it has stayed at over a thousand times its first value
  };

  explicit LossMonitor(std::optional<LossLevels> levels = std::nullopt) : levels_(levels) {}

  // Takes the mean loss of a batch. `samples` is 0 if it is not known.
  void Record(double loss, int64_t samples);
  // Call at the job's end. Judges the losses since the last whole group as if they had lasted.
  void JudgeRest();

  Health health() const { return health_; }
  const std::optional<LossLevels>& levels() const { return levels_; }
  // The median of the last group.
  double latest() const { return latest_; }
  // The number of groups that have been judged.
  int64_t groups() const { return groups_; }

 private:
  void JudgeGroup(const LossLevels& levels, bool last);

  std::optional<LossLevels> levels_;
  double first_sum_ = 0;  // over the samples that will give the first level
  int64_t first_samples_ = 0;

  std::vector<double> group_;
  int64_t groups_ = 0;
  double latest_ = 0;
  int high_groups_ = 0;  // these two count groups in a row
  int huge_groups_ = 0;
  Health health_ = Health::kGood;
};

}  // namespace weir
