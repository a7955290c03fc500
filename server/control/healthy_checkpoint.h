#pragma once

#include <string>
#include <vector>

#include "server/control/loss_monitor.h"

namespace weir {

// Finds the newest checkpoint that is known to come from before any trouble. Trouble shows in the
// loss only some steps later, so a checkpoint counts once a whole group of later losses was good.
// Checkpoints are given by their file names.
class HealthyCheckpoint {
 public:
  explicit HealthyCheckpoint(std::string known = "") : known_(std::move(known)) {}

  void NoteWritten(const std::string& name, const LossMonitor& losses) {
    if (!candidate_.empty() || losses.health() != LossMonitor::Health::kGood) return;
    candidate_ = name;
    groups_needed_ = losses.groups() + 2;  // the group under way has earlier losses too
  }

  // Call after each loss.
  void Advance(const LossMonitor& losses) {
    if (losses.health() != LossMonitor::Health::kGood) candidate_.clear();
    if (!candidate_.empty() && losses.groups() >= groups_needed_)
      known_ = std::exchange(candidate_, "");
  }

  // Empty if there is none.
  const std::string& name() const { return known_; }
  // The checkpoints that rotation must spare for it.
  std::vector<std::string> needed() const { return {known_, candidate_}; }

 private:
  std::string known_;
  std::string candidate_;
  int64_t groups_needed_ = 0;
};

}  // namespace weir
