#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/random.h"

namespace weir {

// Makes one process's terms, generations and random ids.
class IdGenerator {
 public:
  // `id` is random. `calendar` + now is the wall-clock time, in seconds since 1970.
  IdGenerator(uint64_t id, double calendar) : id_(id), calendar_(calendar) {}

  uint64_t id() const { return id_; }
  uint64_t NewId() { return RandomBits(id_, draws_++) | 1; }

  // Returns a term or generation above `highest`. Its high bits are at least the wall-clock time,
  // so it is also above those of earlier processes that nobody remembers. Its low bits are random,
  // so it differs from theirs even if the clocks are wrong.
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
