// Predicts how long a step of the whole job takes. Like Cynthia (Zheng et al., ICPP 2019), it
// models servers that are short of CPU or bandwidth, workers of unequal speed, and communication
// that does not overlap with computation.
#pragma once

#include <span>

#include "planner/profile.h"

namespace weir {

enum class Bottleneck : uint8_t {
  kWorkers,
  kSlowWorker,
  kWorkerLinks,
  kServerLinks,
  kServerCpu,
  kRoundTrip
};
constexpr auto Names(Bottleneck) {
  return NameList("the workers' computing", "the slowest worker", "the workers' links",
                  "the servers' links", "the servers' CPU", "the round trip");
}

// A group of workers that have the same speed.
struct WorkerGroup {
  double count = 1;
  double seconds = 0;  // a step's time without waiting, for the layers and encoding
};

// Where the workers and shards run. A link's speed is in bytes per second in each direction, and
// may be infinite. The round trip is in seconds.
struct Topology {
  double workers_per_machine = 1;
  double worker_link = 0;
  double shards = 1;
  double shard_link = 0;
  double shard_speed = 1;  // relative to the profiled machine
  bool shared = false;     // each shard runs on a worker's machine and shares its link
  double round_trip = 0;
  bool one_header = false;  // for lower bounds, count one header however many shards there are
};

struct StepTime {
  double seconds = 0;  // the average time in which the job takes as many batches as it has workers
  Bottleneck bottleneck = Bottleneck::kWorkers;
};

// `groups` must be sorted from the fastest to the slowest, and `floor` is Profile::Floor. A faster
// component or a smaller cost never makes the step longer. The search relies on that.
StepTime PredictStep(std::span<const WorkerGroup> groups, const Topology& topology,
                     const ConsistencySpec& consistency, const ExchangeCost& cost,
                     const ExchangeCost& floor);

// Predicts a step of a job without servers, which is always in sync mode. A smaller cost never
// makes the step longer.
StepTime PredictPeerStep(std::span<const WorkerGroup> groups, const Topology& topology,
                         ExchangeType exchange, const ExchangeCost& cost);
// MessagesSent and PeerBytes return what one worker of such a job sends in a step. The first counts
// in whole pushes, and the second in bytes on the wire.
inline double MessagesSent(ExchangeType exchange, double workers) {
  return (workers - 1) * (exchange == ExchangeType::kAllReduce ? 2 / workers : 1);
}
double PeerBytes(double workers, ExchangeType exchange, const ExchangeCost& cost);

// Returns the extra time at the end of an async job, during which the slowest worker finishes the
// batches that it was assigned after the others have run out. It is 0 in the other modes.
double TailSeconds(std::span<const WorkerGroup> groups, const ConsistencySpec& consistency,
                   const StepTime& step);

// Returns the size of a message that is divided among the shards, including the headers of HTTP/2,
// TCP and Ethernet.
inline double WireBytes(double message_bytes, double shards) {
  return 1514.0 / 1448 * message_bytes + 100 * shards;
}

}  // namespace weir
