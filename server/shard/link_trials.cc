#include "server/shard/link_trials.h"

#include <cmath>

#include "common/base/text.h"

namespace weir {
namespace {

constexpr double kIntervalSeconds = 0.25;
constexpr double kFailingSeconds = 5;
// Without an update for this long, and for three periods, there is nothing to test a link with.
constexpr double kQuietSeconds = 2;
// Two times on equal links differ by about this much, because threads wake at different moments.
constexpr double kTimingNoiseSeconds = 2e-4;
// The part of the time for which a link may be busy with updates.
constexpr double kMostLinkUse = 0.8;
constexpr int64_t kTrialBacklogBytes = int64_t{128} << 20;

std::string Megabits(double bytes, double seconds) {
  const double rate = 8e-6 * bytes / std::max(seconds, 1e-9);
  return (rate < 100 ? fmt::format("{:.2g}", rate) : HumanCount(rate)) + " Mbit/s";
}

// Moves a moving average. One large value, such as an evaluation's pause, changes it only a little.
void Follow(double& average, double value) {
  average = average > 0 ? average + (std::min(value, 4 * average) - average) / 8 : value;
}

}  // namespace

bool LinkTrials::Times::Close() {
  if (count == 0) return false;
  mean = std::exchange(sum, 0) / std::exchange(count, 0);
  return true;
}

void LinkTrials::Forget(PeerId peer) {
  trials_.erase(peer);
  participants_.erase(peer);
}

void LinkTrials::NoteUpdate(int64_t bytes, double now) {
  if (last_update_) Follow(period_seconds_, now - *last_update_);
  Follow(update_bytes_, static_cast<double>(bytes));
  last_update_ = now;
}

void LinkTrials::NotePush(int64_t bytes) { Follow(push_bytes_, static_cast<double>(bytes)); }

void LinkTrials::OnTiming(PeerId peer, const LinkTiming& timing, uint64_t number) {
  if (!any()) return;
  const auto trial = trials_.find(peer);
  if (trial != trials_.end()) {
    trial->second.current = timing.current;
    trial->second.behind = static_cast<int64_t>(number - std::min(timing.number, number));
  }
  if (!timing.seconds || !std::isfinite(*timing.seconds)) return;
  Times& times = trial != trials_.end() ? trial->second.times : participants_[peer];
  times.sum += std::max(*timing.seconds, 0.0);
  ++times.count;
}

// A link that is as fast as a participant's is always enough. In sync mode, every step waits for a
// slower one twice, for the push and for the update. An extra worker may then cost the others 8% of
// their speed. One that fills a place in cluster.workers only has to make the job faster.
double LinkTrials::MostSeconds(const Situation& situation) const {
  double slowest = 0;
  for (const auto& [peer, times] : participants_)
    slowest = std::max(slowest, times.mean.value_or(0));
  const double like_others = 1.1 * slowest + kTimingNoiseSeconds;
  // Only updates are timed. Pushes that are larger are taken to travel at the same rate.
  const double period = period_seconds_ / std::max(push_bytes_ / std::max(update_bytes_, 1.0), 1.0);
  if (job_.consistency.window() > 1 || !situation.all_timed)
    return std::max(like_others, kMostLinkUse * period);
  const auto others = static_cast<double>(std::max<size_t>(situation.participants, 1));
  const double part = std::max(others < job_.cluster.workers ? 0.4 / others : 0, 0.04);
  return std::max(like_others, slowest + part * period);
}

LinkTrials::Result LinkTrials::JudgeInterval(Trial& trial, const Situation& situation,
                                             double now) const {
  // On a long link a worker is always some updates behind, so only the change counts.
  const std::optional<int64_t> before = std::exchange(trial.behind_before, trial.behind);
  const uint64_t updates = situation.number - std::exchange(trial.judged_number, situation.number);
  const auto tolerance = static_cast<int64_t>(updates / 10);
  const bool steady =
      trial.behind <= 1 || (before && std::abs(trial.behind - *before) <= tolerance);
  const bool falling_behind = trial.current && !steady && before && trial.behind > *before;

  if (trial.times.mean <= MostSeconds(situation) && !falling_behind) {
    trial.failing_since.reset();
    return trial.current && steady ? Result::kPassed : Result::kOpen;
  }
  if (!trial.failing_since) trial.failing_since = now;
  return now - *trial.failing_since >= kFailingSeconds ? Result::kFailed : Result::kOpen;
}

std::vector<LinkTrials::Verdict> LinkTrials::Judge(const Situation& situation, double now) {
  const bool quiet =
      situation.participants == 0 ||
      now - last_update_.value_or(-HUGE_VAL) > std::max(kQuietSeconds, 3 * period_seconds_);
  const bool interval_over = now >= interval_end_;
  if (interval_over) {
    interval_end_ = now + kIntervalSeconds;
    for (auto& [peer, times] : participants_) times.Close();
  }
  std::vector<Verdict> verdicts;
  for (auto& [peer, trial] : trials_) {
    Result result = quiet && trial.current ? Result::kPassed : Result::kOpen;
    if (!quiet && interval_over && period_seconds_ > 0 && trial.times.Close())
      result = JudgeInterval(trial, situation, now);
    if (result == Result::kPassed) verdicts.push_back({peer, std::nullopt});
    if (result == Result::kFailed) verdicts.push_back({peer, DescribeFailure(peer, situation)});
  }
  for (const Verdict& verdict : verdicts) trials_.erase(verdict.peer);
  if (!any()) participants_.clear();
  return verdicts;
}

// A download on a link that is as busy as the participants' leaves one model's size behind.
int64_t LinkTrials::MostBacklog(int64_t shard_bytes) const {
  return kTrialBacklogBytes + 2 * shard_bytes + 4 * static_cast<int64_t>(update_bytes_);
}

std::string LinkTrials::DescribeFailure(PeerId peer, const Situation& situation) const {
  const double most = MostSeconds(situation);
  const std::optional<double> measured = trials_.at(peer).times.mean;
  const std::string needed = Megabits(update_bytes_, most);
  if (measured && *measured <= most)
    return fmt::format("it falls behind the updates, although its link has the {} needed", needed);
  return fmt::format(
      "its link is too slow: to keep up with this shard it needs {}{}; use a faster link, or a "
      "higher compression.ratio",
      needed, measured ? ", and has " + Megabits(update_bytes_, *measured) : "");
}

}  // namespace weir
