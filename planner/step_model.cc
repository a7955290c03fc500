#include "planner/step_model.h"

#include <algorithm>
#include <cmath>

#include "common/base/numbers.h"

namespace weir {
namespace {

// The time for which one round occupies each link and CPU, in seconds.
struct RoundCosts {
  double worker_up;
  double worker_down;
  double shard_in;
  double shard_out;
  double aggregating;
  double publishing;
  double messages;   // the shard's CPU time for receiving and sending
  double copying;    // copying one worker's push and update, which overlaps their time on a link
  double delay;      // the latency that does not depend on the messages' size
  double parts = 1;  // the messages in which a push goes to one shard
  double selecting;  // the worker's pass over its weights, during which pieces already leave

  RoundCosts(double workers, const Topology& topology, const ExchangeCost& cost,
             const ExchangeCost& floor) {
    const double shards = topology.shards;
    const double colocated = std::min(topology.workers_per_machine, workers);
    const double push = WireBytes(cost.push_bytes, topology.one_header ? 1 : shards);
    const double pull = WireBytes(cost.pull_bytes, topology.one_header ? 1 : shards);
    const bool shard_on_each = topology.shared && shards * colocated >= workers;
    const double by_worker_link =
        colocated * (shard_on_each ? 1 - 1 / shards : 1) / topology.worker_link;
    const double by_shard_link =
        (topology.shared ? workers - colocated : workers) / (shards * topology.shard_link);
    worker_up = push * by_worker_link;
    worker_down = pull * by_worker_link;
    shard_in = push * by_shard_link;
    shard_out = pull * by_shard_link;
    const double each = 1 / (shards * topology.shard_speed);
    aggregating = workers * cost.aggregate_seconds * each;
    publishing = cost.publish_seconds * each;
    const double per_message = std::min(floor.message_seconds, cost.message_seconds);
    messages = workers * (cost.message_seconds + (shards - 1) * per_message) * each;
    const double fixed = std::min(floor.transit_seconds, cost.transit_seconds);
    copying = cost.transit_seconds - fixed;
    delay = fixed + (topology.shared && workers <= colocated ? 0 : topology.round_trip);
    selecting = floor.encode_seconds;
  }

  // Returns the time from when the last workers push until they have the update. `share` is their
  // fraction of all workers.
  //
  // A push in several parts goes through a pipeline. That takes the time of its longest stage, and
  // one part's time in each of the others.
  double Exchange(double share) const {
    const double up = std::max(worker_up, share * shard_in);
    const double down = std::max(worker_down, shard_out);
    const double on_shard = share * aggregating + publishing;
    const double moving = std::max(copying, (1 + share) / 2 * messages);
    const double in_series = selecting + on_shard + std::max(up + down, moving);
    const double longest = std::max({selecting, up, down, on_shard + moving});
    return delay + longest + (in_series - longest) / parts - selecting;
  }
};

StepTime Longest(std::initializer_list<StepTime> parts) {
  return std::max(parts,
                  [](const StepTime& a, const StepTime& b) { return a.seconds < b.seconds; });
}

}  // namespace

StepTime PredictStep(std::span<const WorkerGroup> groups, const Topology& topology,
                     const ConsistencySpec& consistency, const ExchangeCost& cost,
                     const ExchangeCost& floor) {
  double workers = 0;
  double steps_per_second = 0;
  for (const WorkerGroup& group : groups)
    workers += group.count, steps_per_second += group.count / group.seconds;
  RoundCosts round(workers, topology, cost, floor);
  // The worker's pass cannot hide more than the time that its step has.
  round.selecting = std::min(round.selecting, groups.front().seconds);
  if (consistency.mode == Mode::kSync)
    round.parts = Real(PartsPerPush(cost.for_pieces, 1, static_cast<size_t>(workers), 1));
  const double mean_seconds = workers / steps_per_second;
  const double slowest = groups.back().seconds;
  const StepTime computing =
      consistency.mode == Mode::kAsync
          ? StepTime{mean_seconds}
          : StepTime{slowest,
                     slowest > 1.2 * mean_seconds ? Bottleneck::kSlowWorker : Bottleneck::kWorkers};
  const double shard_cpu = round.aggregating + round.publishing + round.messages;

  // The pushes of faster workers have already been handled when a slower worker's push arrives.
  double in_series = 0;
  double not_yet_pushed = workers;
  for (const WorkerGroup& group : groups) {
    in_series = std::max(in_series, group.seconds + round.Exchange(not_yet_pushed / workers));
    not_yet_pushed -= group.count;
  }
  const StepTime exchange =
      Longest({{round.worker_up + round.worker_down, Bottleneck::kWorkerLinks},
               {round.shard_in + round.shard_out, Bottleneck::kServerLinks},
               {shard_cpu, Bottleneck::kServerCpu},
               {round.delay, Bottleneck::kRoundTrip}});
  const Bottleneck of_series =
      in_series > 2 * computing.seconds ? exchange.bottleneck : computing.bottleneck;
  if (consistency.window() == 1) return {in_series, of_series};

  // Outside sync mode the workers, links and shards all work at the same time, so the busiest one
  // sets the pace. But a worker may have at most a window of pushes unacknowledged.
  const double own_share = topology.shared ? 1 - 1 / topology.shards : 0;
  const double step_latency =
      consistency.mode == Mode::kAsync ? mean_seconds + round.Exchange(1) : in_series;
  return Longest(
      {computing,
       {std::max(round.worker_up, round.worker_down), Bottleneck::kWorkerLinks},
       {std::max(round.shard_in + own_share * round.worker_down,
                 round.shard_out + own_share * round.worker_up),
        Bottleneck::kServerLinks},
       {shard_cpu, Bottleneck::kServerCpu},
       {step_latency / static_cast<double>(consistency.most_window()), exchange.bottleneck}});
}

double PeerBytes(double workers, ExchangeType exchange, const ExchangeCost& cost) {
  return WireBytes(MessagesSent(exchange, workers) * cost.push_bytes, workers - 1);
}

StepTime PredictPeerStep(std::span<const WorkerGroup> groups, const Topology& topology,
                         ExchangeType exchange, const ExchangeCost& cost) {
  constexpr double kPieceBytes = 4 << 20;
  constexpr double kEagerBytes = 64 << 10;
  constexpr double kHiddenShare = 0.4;  // the share of a step that overlaps an all-reduce
  double workers = 0;
  for (const WorkerGroup& group : groups) workers += group.count;
  const double own = groups.back().seconds;
  const double colocated = std::min(topology.workers_per_machine, workers);
  const bool reduces = exchange == ExchangeType::kAllReduce;
  const double remote = workers == colocated ? 0
                        : reduces            ? 1
                                             : (workers - colocated) / (workers - 1);
  const double on_link =
      colocated * remote * PeerBytes(workers, exchange, cost) / topology.worker_link;
  const double pieces = std::ceil(cost.push_bytes / kPieceBytes);
  // Count one-way trips. A ring all-reduce has one for each of its rounds. An all-gather has one,
  // or three if the push is long enough that MPI does a handshake first.
  const double hops = reduces ? 2 * (workers - 1) * pieces : cost.push_bytes > kEagerBytes ? 3 : 1;
  const double delay = remote > 0 ? hops * topology.round_trip / 2 : 0;
  // In an all-gather, each push is added to two arrays. Adding a message costs about as much as
  // aggregating the same bytes on a shard.
  const double adding =
      MessagesSent(exchange, workers) * (reduces ? 1 : 2) * cost.aggregate_seconds;
  const double hidden = reduces && pieces > 1 ? kHiddenShare * own : 0;
  const double waiting = std::max(on_link + delay - hidden, 0.0);
  const bool uneven = own > 1.2 * groups.front().seconds;
  const Bottleneck computing = uneven ? Bottleneck::kSlowWorker : Bottleneck::kWorkers;
  const Bottleneck network = on_link > delay ? Bottleneck::kWorkerLinks : Bottleneck::kRoundTrip;
  return {own + (reduces ? std::max(adding, waiting) : adding + waiting),
          waiting > own ? network : computing};
}

double TailSeconds(std::span<const WorkerGroup> groups, const ConsistencySpec& consistency,
                   const StepTime& step) {
  if (consistency.mode != Mode::kAsync) return 0;
  const double remaining_batches =
      // The worker holds a window of batches, and on average half of the one that it is computing.
      static_cast<double>(consistency.window()) + 0.5;
  return remaining_batches * std::max(groups.back().seconds - step.seconds, 0.0);
}

}  // namespace weir
