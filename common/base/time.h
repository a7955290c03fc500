// Times and durations are seconds in a double. The clock is monotonic, with an arbitrary origin.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace weir {

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Measures consecutive intervals of time.
class Stopwatch {
 public:
  // Returns the seconds since the previous call, or since construction.
  double Lap() {
    const double before = last_;
    last_ = Now();
    return last_ - before;
  }

 private:
  double last_ = Now();
};

// Measures a wait, but leaves out time in which this process was not running, so that a process
// that was frozen does not conclude that its peers timed out. Each call of Advance adds at most
// half a second, so call it several times a second.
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
