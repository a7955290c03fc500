#include "worker/client/job_connection.h"

#include <algorithm>

#include "common/protocol/ending.h"

namespace weir {

JobConnection::JobConnection(const Job& job, Hello hello, Replica& replica, Outbox& outbox)
    : job_(job), replica_(replica), outbox_(outbox), hello_(std::move(hello)) {
  for (int shard = 0; shard < job.cluster.shards; ++shard)
    subscriptions_.emplace_back(shard, replica, outbox.messages);
}

void JobConnection::NameFirstWeights() {
  std::ranges::for_each(subscriptions_, &Subscription::NameFirstWeights);
}

double JobConnection::TrainSeconds(double now) const {
  const double told = job_state_.totals.train_seconds;
  return told > 0 ? told + now - totals_time_ : 0;
}

bool JobConnection::current() const {
  return std::ranges::all_of(subscriptions_, &Subscription::current);
}

bool JobConnection::ready() const {
  return std::ranges::all_of(subscriptions_, [&](const Subscription& each) {
    return each.current() && !each.on_trial() && each.version().generation == job_state_.generation;
  });
}

bool JobConnection::AtFinalBarrier() const {
  const Barrier& barrier = job_state_.membership.barrier;
  return has_run_info_ && barrier.final &&
         std::ranges::all_of(subscriptions_, [&](const Subscription& each) {
           return each.current() && each.whole() && each.final_barrier() == barrier.id;
         });
}

void JobConnection::OnRunInfo(const RunInfo& run_info) {
  if (run_info.generation != job_state_.generation)
    job_state_ = {.generation = run_info.generation,
                  .membership = job_state_.membership,
                  .report = job_state_.report};
  hello_.run_id = run_info.run_id;
  has_run_info_ = true;
}

void JobConnection::OnWait(const Wait& wait) {
  job_waits_ = wait;
  if (wait.advancing) deadline_.Reset();
  // The coordinator has a deadline of its own, and knows better what is missing.
  if (hello_.run_id != 0) deadline_.Postpone();
}

StatusOr<bool> JobConnection::OnUpdate(int shard, const Update& update, double arrived,
                                       double now) {
  WEIR_TRY(subscriptions_[shard].OnUpdate(update, arrived));
  if (update.incarnation != 0) job_waits_ = {};
  if (shard != 0 || subscriptions_[0].version().generation != job_state_.generation) return false;
  job_state_.position = std::max(job_state_.position, update.position);
  if (update.progress) job_state_.progress = *update.progress;
  if (update.totals) {
    job_state_.totals = *update.totals;
    totals_time_ = now;
  }
  return true;
}

void JobConnection::OnLost(int shard, const Lost& lost) {
  if (subscriptions_[shard].subscribed())
    outbox_.Tell(fmt::format("lost {}: {}", job_.cluster.DescribeShard(shard), lost.reason));
  subscriptions_[shard].OnLost();
  if (shard != 0) return;
  has_run_info_ = false;
  job_waits_ = {};
}

// A worker that has joined retries when refused, because it may hold the only copy of the weights
// and the shard may have been restarted with the wrong job.
std::optional<Status> JobConnection::OnEnd(int shard, const End& end, double now) {
  if (end.kind == End::Kind::kBusy && end.cause == Cause::kSlowLink) {
    BackOff(shard, end.reason, now);
    return std::nullopt;
  }
  const bool retries = end.kind == End::Kind::kRefused && hello_.run_id != 0;
  if (retries && std::exchange(refusal_, end.reason) != end.reason) {  // a repeat is not logged
    outbox_.Warn(fmt::format("{} refuses this worker, which keeps calling: {}",
                             job_.cluster.DescribeShard(shard), end.reason));
  }
  if (!retries && end.kind != End::Kind::kBusy && end.kind != End::Kind::kLeaving)
    return OutcomeOf(end, job_.cluster.DescribeShard(shard), "worker " + hello_.identity.name);
  outbox_.Cut(shard, "it has left");
  return std::nullopt;
}

// All links are closed, because a recovering shard would wait for a worker that is still listed.
void JobConnection::BackOff(int shard, const std::string& reason, double now) {
  constexpr double kFirstSeconds = 10;
  constexpr double kMostSeconds = 120;
  if (now >= call_again_at_) {
    back_off_seconds_ = std::min({std::max(2 * back_off_seconds_, kFirstSeconds), kMostSeconds,
                                  job_.cluster.start_timeout_seconds / 2});
    call_again_at_ = now + back_off_seconds_;
    outbox_.Warn(
        fmt::format("{} does not let this worker join, because {}; trying again in {}",
                    job_.cluster.DescribeShard(shard), reason, HumanSeconds(back_off_seconds_)),
        Cause::kSlowLink);
  }
  for (int each = 0; each < job_.cluster.shards; ++each) {
    if (subscriptions_[each].linked()) outbox_.Cut(each, "this worker's link is too slow");
  }
}

void JobConnection::SendReport(const Report& report) {
  job_state_.report = report;
  outbox_.Send(kCoordinator, report);
}

Hello JobConnection::MakeHello(int shard) const {
  Hello hello{.run_id = hello_.run_id,
              .id = hello_.id,
              .settings = hello_.settings,
              .identity = hello_.identity,
              .features = hello_.features};
  if (shard != 0) return hello;
  hello.manifest = hello_.manifest;
  hello.recovery_state = job_state_;
  return hello;
}

void JobConnection::Advance(double now) {
  if (now < call_again_at_) return;
  // The other shards are called only after shard 0 has named the run. A shard that starts and exits
  // before that therefore disturbs no worker.
  for (int shard = 0; shard < (hello_.run_id != 0 ? job_.cluster.shards : 1); ++shard)
    subscriptions_[shard].Call([&] { return MakeHello(shard); }, now);
  for (const auto& [shard, block] : replica_.TakeMismatches()) {
    if (!subscriptions_[shard].Refetch(block)) continue;
    outbox_.Warn(
        fmt::format("a block of the replica did not match its checksum and is fetched again ({} so "
                    "far); this machine's memory may be faulty",
                    ++checksum_mismatches_));
  }
}

// Only a shard that is out of reach counts against the deadline. Any other wait is ended by the
// coordinator.
Status JobConnection::CheckDeadline(double now) {
  if (now < call_again_at_) {
    deadline_.Reset();
    return OkStatus();
  }
  std::vector<int64_t> unreached;
  std::vector<std::string> names;
  for (int shard = 0; shard < (has_run_info_ ? job_.cluster.shards : 1); ++shard) {
    if (subscriptions_[shard].subscribed()) continue;
    unreached.push_back(shard);
    names.push_back(job_.cluster.DescribeShard(shard));
  }
  std::string whom = job_waits_.whom.empty() ? Join(names) : job_waits_.whom;
  const bool job_names_them =
      std::ranges::mismatch(unreached, job_waits_.shards).in1 == unreached.end();
  if (has_run_info_ && !job_waits_.whom.empty() && !job_names_them)
    whom = fmt::format("{}, while the job waits for {}", Join(names), whom);

  if (whom.empty()) deadline_.Reset();
  deadline_.Advance(now);
  if (const std::optional<std::string> note = deadline_.Note(whom)) outbox_.Tell(*note);
  if (unreached.empty()) {
    deadline_.Postpone();
    refusal_.clear();
  }
  if (!refusal_.empty()) whom += ", which refuses it: " + refusal_;
  return deadline_.Check(job_.cluster.start_timeout_seconds, whom);
}

}  // namespace weir
