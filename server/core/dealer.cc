#include "server/core/dealer.h"

#include <algorithm>

namespace weir {

Dealer::Dealer(const Job& job, const Manifest& manifest)
    : plan_(job.training, manifest.samples, job.cluster.workers),
      sync_(job.consistency.mode == Mode::kSync),
      batch_size_(job.training.batch_size),
      stock_(job.consistency.window() + 1),
      eval_every_(job.training.eval_every > 0 ? job.training.eval_every : plan_.steps_per_epoch()),
      next_evaluation_(eval_every_),
      dealt_(job.cluster.workers) {
  if (manifest.test_samples == 0) eval_every_ = 0;
}

std::vector<Grant> Dealer::Deal(std::span<const int64_t> acked) {
  std::vector<Grant> grants(dealt_.size());
  const int64_t full_round = batch_size_ * std::ssize(dealt_);
  // One turn of the table gives at most one lease to each slot. In sync all slots are acknowledged
  // together, so a turn is a round, and a slot past the end of the epoch gets an empty lease.
  for (bool dealing = true; dealing && cursor_ < plan_.total_samples();) {
    dealing = false;
    const int64_t epoch_end = (cursor_ / plan_.samples() + 1) * plan_.samples();
    const int64_t end = std::min(epoch_end, plan_.total_samples());
    const int64_t share_of = sync_ ? std::min(full_round, end - cursor_) : full_round;
    for (size_t slot = 0; slot < dealt_.size() && (sync_ || cursor_ < end); ++slot) {
      if (dealt_[slot] - acked[slot] >= stock_) continue;
      grants[slot].leases.push_back(Take(end, share_of));
      ++dealt_[slot];
      dealing = true;
    }
  }
  for (Grant& grant : grants) grant.last = cursor_ == plan_.total_samples();
  return grants;
}

Lease Dealer::Take(int64_t end, int64_t share_of) {
  Lease lease{.begin = cursor_, .count = std::min(batch_size_, end - cursor_)};
  lease.share = static_cast<float>(lease.count) / static_cast<float>(share_of);
  const int64_t step = plan_.StepAt(cursor_);
  if (eval_every_ > 0 && lease.count > 0 && step >= next_evaluation_) {
    lease.evaluate = true;
    next_evaluation_ = (step / eval_every_ + 1) * eval_every_;
  }
  cursor_ += lease.count;
  return lease;
}

}  // namespace weir
