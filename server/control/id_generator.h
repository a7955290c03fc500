#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/random.h"

namespace weir {

// Draws one process's terms, eras and ids.
class IdGenerator {
 public:
  // `id` is random. The calendar's time, in seconds, is `calendar` + now.
  IdGenerator(uint64_t id, double calendar) : id_(id), calendar_(calendar) {}

  uint64_t id() const { return id_; }
  uint64_t NewId() { return RandomBits(id_, draws_++) | 1; }

  // Above `highest`. The calendar also puts it above the terms of earlier processes that nobody
  // here has heard of, and the random low bits tell it from theirs if the clocks are wrong.
  uint64_t Above(uint64_t highest, double now) {
    const auto milliseconds = static_cast<uint64_t>(1e3 * (calendar_ + now));
    return std::max((highest >> kRandomBits) + 1, milliseconds) << kRandomBits |
           NewId() >> (64 - kRandomBits);
  }

 private:
  static constexpr int kRandomBits = 20;
  uint64_t id_;
  double calendar_;
  uint64_t draws_ = 0;
};

}  // namespace weir
