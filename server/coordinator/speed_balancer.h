#pragma once

#include <cmath>
#include <unordered_map>

#include "common/protocol/messages.h"

namespace weir {

// Lets workers of different speeds keep the same step numbers in ssp mode. A worker that takes five
// times as long as the fastest gets four empty leases for each one with samples. An empty step
// takes no time, so nobody waits for that worker, and the staleness still bounds the age of its
// changes.
class SpeedBalancer {
 public:
  void Record(uint64_t worker, const Push& push);
  void Forget(uint64_t worker) { workers_.erase(worker); }

  // The worker's speed over the fastest worker's. It is 1 until it is known.
  double SpeedOf(uint64_t worker) const;

  // Returns whether the worker's next lease should be empty. Call it once for each lease.
  bool SkipsNext(uint64_t worker, int64_t window);

 private:
  struct Worker {
    double seconds = 0;  // a moving average for its steps with samples
    int64_t lag = 0;     // behind the leading step, when its last step with samples arrived
    double credit = 0;   // each lease adds its relative speed, and one with samples takes 1
  };

  std::unordered_map<uint64_t, Worker> workers_;
  double fastest_seconds_ = HUGE_VAL;
  int64_t leading_step_ = 0;  // the highest that had samples
  size_t pushes_ = 0;         // since fastest_seconds_ was computed
};

}  // namespace weir
