#pragma once

#include <algorithm>
#include <cmath>

#include "common/params/blocks/layout.h"
#include "common/protocol/payload.h"

namespace weir {

// Says how many Fetch requests may be unanswered on one link. The window holds what the link has
// lately delivered in about 0.4 s. It therefore grows until it fills a long link, while on a slow
// link other messages wait only briefly behind the answers.
class FetchWindow {
 public:
  static constexpr size_t kLeast = 8;
  static constexpr size_t kMost = 64;

  explicit FetchWindow(size_t least = kLeast) : least_(least) {}

  void NoteAnswer(const Payload& payload) {
    recent_bytes_ += static_cast<double>(Bytes(payload).size());
  }
  // Call several times a second.
  void Tick(double now) {
    recent_bytes_ *= std::exp(std::min(ticked_ - now, 0.0) / kSeconds);
    ticked_ = now;
  }

  size_t size() const {
    constexpr double kBlockBytes = kMaxBlockSize * sizeof(float);
    return std::min(least_ + static_cast<size_t>(recent_bytes_ / kBlockBytes), kMost);
  }

 private:
  static constexpr double kSeconds = 0.4;

  size_t least_;
  double recent_bytes_ = 0;  // in which older answers count less
  double ticked_ = HUGE_VAL;
};

}  // namespace weir
