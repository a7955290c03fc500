#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace weir {

// Counts how often ids have been seen, in a fixed amount of memory. It is a count-min sketch, so
// ids that share both of their counters count together. Counts are halved before that becomes
// common, and so an id that comes very rarely is forgotten.
class IdCounter {
 public:
  // Adds to the count of the id with this hash, and returns the new count, which is at most 255.
  int64_t Add(uint64_t hash, int64_t times) {
    if (counts_.empty()) counts_.resize(kCounters);
    if (used_ > kCounters / 4) Halve();
    uint8_t& first = counts_[hash % kCounters];
    uint8_t& second = counts_[hash / kCounters % kCounters];
    const auto count =
        static_cast<uint8_t>(std::min<int64_t>(std::min(first, second) + times, 255));
    for (uint8_t* counter : {&first, &second}) {
      used_ += *counter == 0 ? 1 : 0;
      *counter = std::max(*counter, count);
    }
    return count;
  }

  size_t bytes() const { return counts_.size(); }

 private:
  static constexpr size_t kCounters = size_t{1} << 20;

  void Halve() {
    for (uint8_t& count : counts_) count /= 2;
    used_ = kCounters - std::ranges::count(counts_, 0);
  }

  std::vector<uint8_t> counts_;
  size_t used_ = 0;  // the counters that are not zero
};

}  // namespace weir
