// How long a step of the whole job takes. It follows Cynthia (Zheng et al., ICPP 2019) in modelling
// servers short of CPU or bandwidth, unequal workers, and communication that computing does not
// hide.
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

// Workers of one speed.
struct WorkerGroup {
  double count = 1;
  double seconds = 0;  // of a step without waiting: layers and encoding
};

// Links carry bytes a second in each direction, and may be infinite.
struct Topology {
  double workers_per_machine = 1;
  double worker_link = 0;
  double shards = 1;
  double shard_link = 0;
  double shard_speed = 1;  // over the profiled machine's
  bool shared = false;     // each shard is on a workers' machine, and uses its link
  double round_trip = 0;
  bool one_header = false;  // for a bound: dividing a message among shards adds no bytes
};

struct StepTime {
  double seconds = 0;  // for one batch from each worker, on average
  Bottleneck bottleneck = Bottleneck::kWorkers;
};

// `groups` go from the fastest to the slowest, and `floor` is Profile::Floor. A faster part or a
// smaller cost never makes the step longer, which the search relies on.
StepTime PredictStep(std::span<const WorkerGroup> groups, const Topology& topology,
                     const ConsistencySpec& consistency, const ExchangeCost& cost,
                     const ExchangeCost& floor);

// The same without servers, so in `sync`. A smaller cost never makes it longer.
StepTime PredictPeerStep(std::span<const WorkerGroup> groups, const Topology& topology,
                         ExchangeType exchange, const ExchangeCost& cost);
// What one of those workers sends in a step: in whole pushes, and in bytes on the wire.
inline double MessagesSent(ExchangeType exchange, double workers) {
  return (workers - 1) * (exchange == ExchangeType::kAllReduce ? 2 / workers : 1);
}
double PeerBytes(double workers, ExchangeType exchange, const ExchangeCost& cost);

// What the job's end adds in `async`: the slowest worker still has its stock of batches to compute
// when the others run out.
double TailSeconds(std::span<const WorkerGroup> groups, const ConsistencySpec& consistency,
                   const StepTime& step);

// With the headers of HTTP/2, TCP and Ethernet, for a message to or from each shard.
inline double WireBytes(double message_bytes, double shards) {
  return 1514.0 / 1448 * message_bytes + 100 * shards;
}

}  // namespace weir
