// Time is seconds in a double, on a monotonic clock with an arbitrary origin.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace weir {

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Splits a stretch of time into laps.
class Stopwatch {
 public:
  // Seconds since the previous lap, or since construction.
  double Lap() {
    const double before = last_;
    last_ = Now();
    return last_ - before;
  }

 private:
  double last_ = Now();
};

// Measures a wait, leaving out the observer's own pauses: a process that was frozen must not blame
// its peers for the silence. Call Advance several times a second.
class WaitTimer {
 public:
  // Returns the seconds waited since the last Reset.
  double Advance(double now) {
    waited_ += std::min(now - last_.value_or(now), kLongestTickSeconds);
    last_ = now;
    return waited_;
  }
  void Reset() { waited_ = 0; }

 private:
  static constexpr double kLongestTickSeconds = 0.5;
  std::optional<double> last_;
  double waited_ = 0;
};

}  // namespace weir
