#include "worker/client/shard_exchange.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/protocol/ending.h"

namespace weir {
namespace {

using State = Client::State;

constexpr double kTickSeconds = 0.1;
constexpr double kReportSeconds = 0.4;  // within the shortest cluster.step_timeout
constexpr double kJoinLogSeconds = 10;

}  // namespace

StatusOr<std::optional<Lease>> ShardExchange::BeginStep() {
  WEIR_TRY(Await({State::kReady, State::kFinal}));
  if (client_.state() == State::kFinal) {
    WEIR_TRY(Observe());  // the last checksums have been compared
    return std::nullopt;
  }
  ReportIfDue();  // now, when the bytes each way cover the same steps
  return client_.BeginStep();
}

Status ShardExchange::FinishStep(const double* loss) {
  Stopwatch watch;
  WEIR_TRY(client_.FinishStep(loss));
  Flush();
  const double computing = client_.replica().stats().sums.queued_seconds;
  seconds_.compute += computing;
  seconds_.encode += watch.Lap() - computing;
  return Observe();
}

Status ShardExchange::StillWorking() {
  ReportIfDue();
  return Observe();
}

void ShardExchange::ReportScore(double loss, std::optional<double> accuracy) {
  client_.Tell(Evaluation{client_.position(), loss, accuracy});
  Flush();
}

Status ShardExchange::Close(const Status& outcome) {
  Status result = outcome;
  if (result.ok()) {
    if (is_leader() && client_.replica().MostlyHeldBack()) {
      LogWarning(
          "most of what the workers learnt was never sent, so the model is worse than the training "
          "loss suggests; train longer, or lower compression.{}",
          job_.compression.threshold > 0 ? "threshold" : "ratio");
    }
    client_.Tell(MakeReport(/*done=*/true));
    result = Await({State::kEnded});
  }
  if (!result.ok()) client_.Leave(result);
  Flush();
  return result;
}

Status ShardExchange::Await(std::initializer_list<State> states) {
  Stopwatch watch;
  // Messages that are already here are applied even if the step is allowed: fresher weights cost
  // nothing. A worker slower than its stream of updates still gets to step, after a tick.
  const double drain_until = Now() + kTickSeconds;
  while (true) {
    Flush();
    const State state = client_.state();
    const bool arrived = std::ranges::find(states, state) != states.end();
    if (arrived && (state == State::kEnded || Now() > drain_until)) return OkStatus();
    const std::optional<Envelope> envelope = transport_.Receive(arrived ? 0 : kTickSeconds);
    const double waited = watch.Lap();
    if (state != State::kJoining) seconds_.wait += waited;
    if (envelope) {
      if (Status handled = client_.Handle(*envelope); !handled.ok()) {
        WEIR_TRY(Observe());  // Ctrl-C reaches the peers too, and their leaving is not the cause
        return handled;
      }
      seconds_.encode += watch.Lap();
      continue;
    }
    if (arrived) return OkStatus();
    WEIR_TRY(Observe());
    if (state == State::kJoining) WEIR_TRY(CheckJoining());
  }
}

Status ShardExchange::CheckJoining() {
  const ClusterSpec& cluster = job_.cluster;
  if (client_.welcomed_by(0)) {
    // Shard 0 has heard from every shard, so one that does not answer is out of our reach.
    if (calling_.Advance(Now()) < cluster.worker_timeout_seconds) return OkStatus();
    for (int shard = 1; shard < cluster.shards; ++shard) {
      if (transport_.Reached(shard)) continue;
      return Failed("a worker cannot reach {}; check its cluster.servers and the firewall",
                    cluster.DescribeShard(shard));
    }
    return OkStatus();
  }
  const double waited = joining_.Advance(Now());
  const std::string whom =
      transport_.Reached(0) ? "the job's other daemons" : cluster.DescribeShard(0);
  if (waited >= cluster.start_timeout_seconds) {
    return Failed("gave up after waiting {} for {} (cluster.start_timeout)",
                  HumanSeconds(cluster.start_timeout_seconds), whom);
  }
  if (waited >= next_join_log_) {
    next_join_log_ = waited + kJoinLogSeconds;
    LogInfo("waiting for {}", whom);
  }
  return OkStatus();
}

Status ShardExchange::Observe() {
  if (client_.checksum_mismatches() > logged_mismatches_) {
    logged_mismatches_ = client_.checksum_mismatches();
    LogWarning(
        "a block of the replica did not match its checksum and is fetched again ({} so far); "
        "this machine's memory may be faulty",
        logged_mismatches_);
  }
  if (!observer_) return OkStatus();
  TrainingMeasures measures = client_.Measures();
  const Traffic traffic = transport_.traffic();
  measures.bytes_pushed = traffic.sent;
  measures.bytes_pulled = traffic.received;
  measures.seconds = seconds_;
  return observer_(client_, measures) ? OkStatus() : ToldToLeave();
}

void ShardExchange::ReportIfDue() {
  const double now = Now();
  if (now < next_report_) return;
  client_.Tell(MakeReport(/*done=*/false));
  Flush();
  next_report_ = now + kReportSeconds;
}

Report ShardExchange::MakeReport(bool done) {
  const Traffic traffic = transport_.traffic();
  return {traffic.sent, traffic.received, seconds_, done};
}

void ShardExchange::Flush() {
  for (Envelope& envelope : client_.TakeOutbox()) transport_.Send(std::move(envelope));
}

}  // namespace weir
