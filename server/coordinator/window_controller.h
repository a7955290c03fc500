#pragma once

#include <optional>
#include <unordered_map>

#include "common/job/job.h"
#include "common/protocol/messages.h"

namespace weir {

// Chooses the window for async mode and for `staleness: auto`: the least at which workers wait for
// no more than kMostWaiting of their time.
//
// Waiting may come from a long round trip, which a larger window hides, or from a full link or a
// busy shard, where a larger window only makes every change older. The controller tells them apart
// by a trial. It runs one interval with another window, and keeps a larger one only if the job got
// faster, and a smaller one only if the workers wait no longer.
class WindowController {
 public:
  static constexpr double kMostWaiting = 0.02;

  explicit WindowController(const ConsistencySpec& consistency)
      : consistency_(consistency), window_(consistency.window()) {}

  // The window for the workers' next pushes.
  int64_t window() const { return trial_.value_or(window_); }
  // The same window, but unchanged during a trial.
  int64_t settled_window() const { return window_; }

  // Call for each push whose worker has adopted the present window.
  void Record(uint64_t worker, const Push& push, size_t participants, double now);

 private:
  struct Interval {
    double waiting = 0;  // the mean part of a worker's time
    // The same for a worker that does wait. It is higher if only some workers are far away.
    double typical_waiting = 0;
    double rate = 0;  // steps with samples a second, for each participant
  };
  // Counts the intervals until the next trial in one direction. Each failure lengthens the pause.
  struct Pause {
    int left = 0;
    int length = 1;
    void Lengthen();
  };

  struct Times {
    double waited = 0;
    double computed = 0;
  };

  Interval Measure(double seconds) const;
  void AfterInterval(const Interval& interval);
  bool TrialSucceeded(int64_t trial, const Interval& before, const Interval& during) const;
  void Try(int64_t window);

  ConsistencySpec consistency_;
  int64_t window_;
  std::optional<int64_t> trial_;
  std::optional<Interval> last_;  // the latest interval at `window_`
  Pause before_growing_;
  Pause before_shrinking_{.left = 4};
  double waiting_at_failure_ = 0;  // when a larger window last did not help
  int64_t shrink_by_ = 1;

  // These describe the present interval.
  int64_t pushes_ = 0;  // also those that pass before it begins
  int64_t trained_ = 0;
  double began_ = 0;
  std::unordered_map<uint64_t, Times> times_;  // by worker
};

}  // namespace weir
