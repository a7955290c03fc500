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

// Measures a worker's energy by phase: loading, computing and waiting. Its own thread reads the
// counters ten times a second. Each reading is divided among the phases in proportion to the time
// that the owner has reported with Spend. All methods must be called from one thread.
class EnergyMeter {
 public:
  // `earlier` is empty, or what ExportLoading returned in the process that started this one.
  explicit EnergyMeter(std::vector<EnergyCounter> counters, const std::string& earlier = "");
  ~EnergyMeter();

  // Records that the owner spent `seconds` in `phase`. Returns true if this assigned new readings
  // to the phases, which changes meters() and seconds().
  bool Spend(Phase phase, double seconds);
  // Assigns all time and energy that has no phase yet to loading.
  void FinishLoading();
  // Finishes loading, and returns the loading time and energy as text for a child process's meter.
  std::string ExportLoading();

  // Returns the counters that have measured any energy. A virtual machine may have counters that
  // never advance.
  std::vector<Meter> meters() const;
  const PhaseSplit& seconds() const { return seconds_; }
  // Returns the total power of all counters over about the last second, or nothing if it is zero.
  std::optional<double> watts() const;

 private:
  void Sample();
  void Divide();

  std::vector<Meter> meters_;
  PhaseSplit seconds_;
  PhaseSplit spent_;  // the seconds reported since the last Divide

  // The counters have their own lock, because reading NVML takes milliseconds and Spend must not
  // wait for it.
  absl::Mutex reading_;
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
