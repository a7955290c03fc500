#pragma once

#include <span>
#include <vector>

#include "common/job/plan.h"
#include "common/protocol/messages.h"

namespace weir {

// The coordinator's data cursor. It keeps every worker stocked with leases for all the steps that
// it may take unacknowledged, and one more to prepare. Each position is dealt exactly once.
class Dealer {
 public:
  Dealer(const Job& job, const Manifest& manifest);

  // Given each slot's acknowledged steps, returns each slot's new leases.
  std::vector<Grant> Deal(std::span<const int64_t> acked);

 private:
  // The next batch, up to `end`.
  Lease Take(int64_t end, int64_t share_of);

  Plan plan_;
  bool sync_;
  int64_t batch_size_;
  int64_t stock_;
  int64_t eval_every_;  // 0: no test data
  int64_t next_evaluation_;
  int64_t cursor_ = 0;
  std::vector<int64_t> dealt_;  // by slot
};

}  // namespace weir
