// The input of the search for a plan: the machines, the job's costs and the allowed settings.
#pragma once

#include "planner/catalog.h"
#include "planner/profile.h"
#include "planner/sizes.h"

namespace weir {

// Assumptions about the network and the cloud, for what a catalog does not say. `link` is in bytes
// per second, and `round_trip` in seconds.
struct Market {
  double link = BytesPerSecond(1000);
  double round_trip = 1e-3;
  int zones = 1;             // the machines are spread evenly over this many zones
  double usd_per_gb = 0.01;  // the price of traffic between zones
  double interruptions_per_hour = 0.05;
  double start_seconds = 120;  // a machine's start-up, at first and after an interruption
  bool spot = true;
  int regions = 1;  // the workers are spread evenly over this many, and the shards are in the first
  double region_usd_per_gb = 0.02;
  double region_round_trip = 0.08;

  // The longest round trip of a job with this many machines for its workers.
  double RoundTripFor(int machines) const {
    return regions > 1 && machines > 1 ? region_round_trip : round_trip;
  }
};

// The job's work when it runs on a given number of workers.
struct Work {
  double batch = 0;  // each worker's batch size; 0 if the job cannot use this many workers
  double steps = 0;
  double evaluations = 0;
};

// A compression setting combined with an exchange, and the time and memory that they take.
struct Scheme {
  ExchangeCost cost;
  Sizes sizes;
  ExchangeType exchange = ExchangeType::kServer;

  bool serverless() const { return exchange != ExchangeType::kServer; }
};

struct Problem {
  std::vector<Machine> machines;
  Market market;

  Profile profile;
  // Without this, no GPU other than the profiled one can be priced.
  std::optional<Workload> workload;
  double data_bytes = 0;
  double evaluation_samples = 0;
  double evaluation_rows = 0;
  double worker_timeout_seconds = 10;
  // Outside sync mode, the steps are multiplied by 1 + staleness_cost x (sqrt(workers) - 1).
  double staleness_cost = 0;

  // The settings that the search chooses from.
  std::vector<Work> work;  // indexed by the number of workers
  std::vector<ConsistencySpec> modes;
  std::vector<Scheme> schemes;
  std::vector<int> shard_counts;  // in increasing order
};

// How long to train, if --steps or --target-loss replaces the job's own length.
struct TrainingLength {
  double steps = 0;
  double samples_per_step = 0;  // the global batch size at which those steps were counted
};

// Returns the work for each number of workers from 0 to `most`. Without training.scaling, the
// workers divide the job's global batch among them, so that the model learns the same. `base` is
// the same job loaded with cluster.workers=1. It fails if the job's length is unknown.
StatusOr<std::vector<Work>> DivideWork(const Job& job, const Job& base,
                                       const ModelSummary& model_summary, const Profile& profile,
                                       const std::optional<TrainingLength>& length, int most);

// Fails if the profile has no figures for this compression setting.
StatusOr<Scheme> MakeScheme(Job job, const CompressionSpec& compression, ExchangeType exchange,
                            const ModelSummary& model_summary, const Profile& profile);

}  // namespace weir
