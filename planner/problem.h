// All that a plan is made from.
#pragma once

#include "planner/catalog.h"
#include "planner/profile.h"
#include "planner/sizes.h"

namespace weir {

// What a catalog does not say.
struct Market {
  double link = BytesPerSecond(1000);
  double round_trip = 1e-3;
  int zones = 1;             // over which the machines are spread evenly
  double usd_per_gb = 0.01;  // between them
  double interruptions_per_hour = 0.05;
  double start_seconds = 120;  // of a machine, at first and after an interruption
  bool spot = true;
};

// The job on some number of workers.
struct Work {
  double batch = 0;  // for each; 0: the job cannot be divided so
  double steps = 0;
  double evaluations = 0;
};

// A way to compress and exchange.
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
  std::optional<Workload> workload;  // without it, only the profiled kind of device can be priced
  double data_bytes = 0;
  double evaluation_samples = 0;
  double evaluation_rows = 0;
  double worker_timeout_seconds = 10;
  // Outside `sync`, the steps grow by this share times the square root of the workers, less 1.
  double staleness_cost = 0;

  // The choices.
  std::vector<Work> work;  // by the number of workers, from 0
  std::vector<ConsistencySpec> modes;
  std::vector<Scheme> schemes;
  std::vector<int> shard_counts;  // rising
};

// How long the job is to train, where that is not as it says.
struct TrainingLength {
  double steps = 0;
  double samples_per_step = 0;  // of all workers, when those steps were counted
};

// For up to `most` workers. Without training.scaling, they share the job's whole batch, so that it
// learns the same. `base` is the job as it is for one worker.
StatusOr<std::vector<Work>> DivideWork(const Job& job, const Job& base,
                                       const ModelSummary& model_summary, const Profile& profile,
                                       const std::optional<TrainingLength>& length, int most);

StatusOr<Scheme> MakeScheme(Job job, const CompressionSpec& compression, ExchangeType exchange,
                            const ModelSummary& model_summary, const Profile& profile);

}  // namespace weir
