#pragma once

#include <map>

#include "common/protocol/training_messages.h"

namespace weir {

// Tracks which sample positions have been handed out. A position is handed out again only after
// its batch has been returned.
class SampleCursor {
 public:
  // Every sample before `position` is done.
  explicit SampleCursor(int64_t position) : next_(position) {}

  // The first position that has never been handed out.
  int64_t next() const { return next_; }
  // The first position that nobody holds and that is not done.
  int64_t first_unassigned() const { return has_returned() ? returned_.begin()->first : next_; }

  Lease TakeNew(int64_t count) {
    const Lease batch{.begin = next_, .count = count};
    next_ += count;
    return batch;
  }

  // Takes back a batch whose worker will not finish it.
  void Return(const Lease& batch) {
    if (batch.count > 0) returned_[batch.begin] = batch.count;
  }
  bool has_returned() const { return !returned_.empty(); }
  // Hands out the earliest returned batch again. There must be one.
  Lease TakeReturned() {
    const auto batch = returned_.extract(returned_.begin());
    return {.begin = batch.key(), .count = batch.mapped()};
  }
  int64_t returned_samples() const {
    int64_t samples = 0;
    for (const auto& [begin, count] : returned_) samples += count;
    return samples;
  }

 private:
  int64_t next_;
  std::map<int64_t, int64_t> returned_;  // from a batch's first position to its count
};

}  // namespace weir
