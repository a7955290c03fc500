#pragma once

#include <map>
#include <vector>

#include "common/job/job.h"
#include "common/protocol/messages.h"

namespace weir {

// Decides whether a worker that has subscribed to a shard can take part without holding the job up.
// While any worker is on trial, all subscribers time the arrival of each update. A worker passes
// once its replica is current, it is not falling behind, and its link is fast enough. The test
// measures a link's rate, and not its delay.
class LinkTrials {
 public:
  // The state of the job, as the shard sees it.
  struct Situation {
    uint64_t number = 0;  // of the newest update
    size_t participants = 0;
    bool all_timed = true;  // every participant answers a LinkTest
  };

  struct Verdict {
    PeerId peer;
    std::optional<std::string> failure;  // the reason, for people
  };

  // `job` must outlive this object.
  explicit LinkTrials(const Job& job) : job_(job) {}

  void Begin(PeerId peer) { trials_[peer] = {}; }
  // Forgets a subscriber, whether or not it is on trial.
  void Forget(PeerId peer);

  bool any() const { return !trials_.empty(); }
  bool has(PeerId peer) const { return trials_.contains(peer); }

  // Call for every update that has a payload.
  void NoteUpdate(int64_t bytes, double now);
  // Call for every push of a step that trained.
  void NotePush(int64_t bytes);
  // For a timing from a worker on trial, or from a participant.
  void OnTiming(PeerId peer, const LinkTiming& timing, uint64_t number);

  // Ends the trials that are decided.
  std::vector<Verdict> Judge(const Situation& situation, double now);

  // The most bytes that may wait for a worker on trial, and the reason to give beyond that.
  int64_t MostBacklog(int64_t shard_bytes) const;
  std::string DescribeFailure(PeerId peer, const Situation& situation) const;

 private:
  // The times of one link. They are averaged over intervals, because messages arrive in bursts.
  struct Times {
    double sum = 0;
    int count = 0;
    std::optional<double> mean;  // of the last interval that had any

    // Ends the interval, and returns whether it had a time.
    bool Close();
  };

  struct Trial {
    Times times;
    bool current = false;
    int64_t behind = 0;                    // in updates, at its last timing
    std::optional<int64_t> behind_before;  // the same, when it was last judged
    uint64_t judged_number = 0;
    std::optional<double> failing_since;
  };

  enum class Result : uint8_t { kOpen, kPassed, kFailed };

  Result JudgeInterval(Trial& trial, const Situation& situation, double now) const;
  // The longest time that an update may take to arrive over a joiner's link.
  double MostSeconds(const Situation& situation) const;

  const Job& job_;
  std::map<PeerId, Trial> trials_;
  std::map<PeerId, Times> participants_;
  double interval_end_ = 0;

  // These three are moving averages.
  double period_seconds_ = 0;  // between two updates
  double update_bytes_ = 0;
  double push_bytes_ = 0;
  std::optional<double> last_update_;
};

}  // namespace weir
