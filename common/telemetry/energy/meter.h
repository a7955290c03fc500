#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/synchronization/notification.h>

#include <atomic>
#include <optional>
#include <thread>

#include "common/base/time.h"
#include "common/protocol/messages.h"
#include "common/telemetry/energy/counters.h"

namespace weir {

// Reads counters ten times a second on a thread of its own, and divides each reading among the
// phases by the time that its owner has spent in them. One thread makes all calls.
class EnergyMeter {
 public:
  // `earlier` is empty, or what HandOver returned in the process that started this one.
  explicit EnergyMeter(std::vector<EnergyCounter> counters, const std::string& earlier = "");
  ~EnergyMeter();

  // Returns whether the figures have changed.
  bool Spend(Phase phase, double seconds);
  // All the time so far was spent loading.
  void FinishLoading();
  std::string HandOver();

  // Those of the counters that have moved. A virtual machine may have some that never do.
  std::vector<Meter> meters() const;
  const PhaseSplit& seconds() const { return seconds_; }
  // Of all counters, over about the last second.
  std::optional<double> watts() const;

 private:
  void Sample();
  void Divide();

  std::vector<Meter> meters_;
  PhaseSplit seconds_;
  PhaseSplit spent_;  // since the last division

  absl::Mutex reading_;  // apart, because NVML takes milliseconds
  std::vector<EnergyCounter> counters_ ABSL_GUARDED_BY(reading_);
  Stopwatch watch_ ABSL_GUARDED_BY(reading_);
  double window_joules_ ABSL_GUARDED_BY(reading_) = 0;
  double window_seconds_ ABSL_GUARDED_BY(reading_) = 0;

  absl::Mutex mutex_;
  std::vector<double> undivided_joules_ ABSL_GUARDED_BY(mutex_);
  std::atomic<double> undivided_seconds_ = 0;
  std::atomic<double> watts_ = 0;

  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace weir
