#pragma once

#include <bitset>
#include <vector>

#include "common/protocol/statistics.h"

namespace weir {

// Watches the training loss for a job that diverges. It judges the losses in groups. A rise from
// the best level is judged by order statistics, so that a few hard batches change nothing. A ruined
// model can also have a usual loss on most batches and a huge one on a few, so the mean is compared
// with the first loss too.
class LossMonitor {
 public:
  enum class Health : uint8_t {
    kGood,
    kSuspect,    // the loss is clearly above its best, which may pass
    kDiverging,  // it has stayed far above its best
    kRuined,     // it has stayed at over a thousand times its first value
  };

  // `classifier` says that the first loss hardly depends on which samples came first.
  explicit LossMonitor(std::optional<LossLevels> levels = std::nullopt, bool classifier = false)
      : levels_(levels), classifier_(classifier) {}

  // Takes the mean loss of a batch. `samples` is 0 if it is not known.
  void Record(double loss, int64_t samples);
  // Call at the job's end. Judges the losses since the last whole group as if they had lasted.
  void JudgeRest();

  Health health() const { return health_; }
  const std::optional<LossLevels>& levels() const { return levels_; }
  // The median of the last group or, while means are far above the first loss, the last such mean.
  double latest() const { return latest_; }
  // The number of groups that have been judged.
  int64_t groups() const { return groups_; }

 private:
  void JudgeGroup(const LossLevels& levels, bool last);

  std::optional<LossLevels> levels_;
  bool classifier_;
  double first_sum_ = 0;  // over the samples that will give the first level
  int64_t first_samples_ = 0;

  std::vector<double> group_;
  int64_t groups_ = 0;
  double latest_ = 0;
  int high_groups_ = 0;  // these two count groups in a row
  int huge_groups_ = 0;
  std::bitset<8> worse_than_first_;  // for each recent group, with the newest in bit 0
  double last_worse_mean_ = 0;
  Health health_ = Health::kGood;
};

}  // namespace weir
