// A parsed job file, with every default filled in. docs/job.md describes the keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/address.h"
#include "common/base/names.h"
#include "common/job/data_spec.h"
#include "common/job/description.h"
#include "common/job/features.h"

namespace weir {

enum class OptimizerType : uint8_t { kSgd, kAdaGrad, kRmsProp, kAdam, kAdamW };
constexpr auto Names(OptimizerType) {
  return NameList("sgd", "adagrad", "rmsprop", "adam", "adamw");
}

// Says whether the optimizer runs on the workers or on the shards.
enum class Placement : uint8_t { kWorker, kShard };
constexpr auto Names(Placement) { return NameList("worker", "shard"); }

struct OptimizerSpec {
  OptimizerType type = OptimizerType::kSgd;
  double lr = 1e-3;
  double momentum = 0;  // for Adam, this is beta1
  bool nesterov = false;
  double square_decay = 0;  // Adam's beta2 or RMSprop's alpha
  double eps = 0;
  double weight_decay = 0;
  Placement placement = Placement::kWorker;
  bool adjust_rate = false;  // worker/client/noise_gain.h

  bool is_adam() const { return type == OptimizerType::kAdam || type == OptimizerType::kAdamW; }
  bool keeps_momentum() const { return momentum != 0; }
  bool keeps_squares() const { return type != OptimizerType::kSgd; }
};

enum class ScheduleType : uint8_t { kConstant, kLinear, kCosine, kStep };
constexpr auto Names(ScheduleType) { return NameList("constant", "linear", "cosine", "step"); }

struct ScheduleSpec {
  ScheduleType type = ScheduleType::kConstant;
  int64_t warmup_steps = 0;
  int64_t every_steps = 0;  // a step schedule sets either this or every_epochs
  int64_t every_epochs = 0;
  double gamma = 0.1;
};

enum class ScalingMode : uint8_t { kStrong, kWeak };
constexpr auto Names(ScalingMode) { return NameList("strong", "weak"); }

// How the batch size or the learning rate grows with the number of workers.
enum class Growth : uint8_t { kFixed, kLinear, kSqrt, kCbrt };
constexpr auto Names(Growth) { return NameList("fixed", "linear", "sqrt", "cbrt"); }

struct ScalingSpec {
  ScalingMode mode = ScalingMode::kStrong;
  Growth batch = Growth::kFixed;
  Growth lr = Growth::kFixed;
};

struct EarlyStoppingSpec {
  bool by_accuracy = false;
  int64_t patience = 5;  // counted in evaluations
  double min_delta = 0;
};

struct TrainingSpec {
  int64_t epochs = 1;  // 0 when `steps` gives the length
  int64_t steps = 0;
  int64_t batch_size = 32;
  int64_t eval_every = 0;  // in steps; 0 means once in each epoch
  double clip_norm = 0;    // 0 means no clipping
  int threads = 0;         // of each worker; 0 means one for each core
  Precision precision = Precision::kFloat32;
  OptimizerSpec optimizer;
  ScheduleSpec schedule;
  std::optional<ScalingSpec> scaling;  // already applied to the other members
  std::optional<EarlyStoppingSpec> early_stopping;
};

enum class Mode : uint8_t { kSync, kSsp, kAsync };
constexpr auto Names(Mode) { return NameList("sync", "ssp", "async"); }

// The window of an async job at first, and of one with a daemon that cannot change it.
inline constexpr int64_t kFirstAsyncWindow = 4;
inline constexpr int64_t kFirstAutoStaleness = 2;

struct ConsistencySpec {
  Mode mode = Mode::kSync;
  int64_t staleness = 0;   // 0 unless the mode is ssp
  bool automatic = false;  // true for `staleness: auto`; `staleness` is then only the first one
  int64_t max_staleness = 63;
  int64_t async_window = kFirstAsyncWindow;

  // Returns the most unacknowledged pushes that a worker may have. In async mode this limit can
  // make a worker wait for a shard, but never for another worker.
  int64_t window() const { return mode == Mode::kAsync ? async_window : staleness + 1; }

  // Whether the coordinator changes the window while the job runs.
  bool adapts() const { return automatic || mode == Mode::kAsync; }
  int64_t most_window() const { return adapts() ? max_staleness + 1 : window(); }
  // Returns the rules under another window, which is limited to those that the job allows.
  ConsistencySpec WithWindow(int64_t wanted) const {
    ConsistencySpec changed = *this;
    if (mode == Mode::kAsync)
      changed.async_window = std::clamp(wanted, kFirstAsyncWindow, most_window());
    if (automatic) changed.staleness = std::clamp<int64_t>(wanted, 2, most_window()) - 1;
    return changed;
  }

  // Returns whether a worker may begin `step`, given that every active worker's pushes up to step
  // `clock` are acknowledged.
  bool Allows(int64_t step, int64_t clock) const {
    return mode == Mode::kAsync || clock >= step - 1 - staleness;
  }
};

enum class CompressionType : uint8_t { kThreshold, kBf16, kNone };
constexpr auto Names(CompressionType) { return NameList("threshold", "bf16", "none"); }

// Delaying changes in a residual acts like momentum. If the optimizer's momentum is above this cap,
// the two together make training overshoot.
inline constexpr double kMomentumCap = 0.5;

// The first and the lowest ratio of `ratio: auto`. At the lowest, half of all entries are sent.
inline constexpr double kFirstAutoRatio = 1000;
inline constexpr double kLeastAutoRatio = 20;

struct CompressionSpec {
  CompressionType type = CompressionType::kThreshold;
  double ratio = 100;
  double threshold = 0;  // a fixed threshold for pushes; with 0, they use `ratio` as updates do
  bool adjust_momentum = true;
  bool automatic = false;  // true for `ratio: auto`; `ratio` is then only the first ratio
  double max_ratio = 10000;
  bool turns = false;   // common/params/blocks/turns.h
  bool chosen = false;  // the job sets a key of this section

  bool caps_momentum() const { return type == CompressionType::kThreshold && adjust_momentum; }
};

enum class ExchangeType : uint8_t { kServer, kAllReduce, kAllGather };
constexpr auto Names(ExchangeType) { return NameList("server", "allreduce", "allgather"); }

// The algorithm of an all-reduce.
enum class Algorithm : uint8_t { kAuto, kLibrary, kHalving, kRing, kNccl };
constexpr auto Names(Algorithm) { return NameList("auto", "library", "halving", "ring", "nccl"); }

struct ClusterSpec {
  int shards = 1;
  std::vector<Address> servers;  // one for each shard, or empty if the job only gives a count
  std::optional<Address> relay;  // through which this process, if it is a worker, calls the shards
  int workers = 1;
  int min_workers = 1;
  double worker_timeout_seconds = 10;
  double step_timeout_seconds = 60;
  double start_timeout_seconds = 300;  // infinite for `never`
  ExchangeType exchange = ExchangeType::kServer;
  Algorithm algorithm = Algorithm::kAuto;

  // Returns true if the job has no servers. Its workers are then the ranks of an MPI job, and
  // `shards` is 1.
  bool serverless() const { return exchange != ExchangeType::kServer; }

  // The address that this process calls to reach a shard.
  const Address& RouteTo(size_t shard) const { return relay ? *relay : servers.at(shard); }

  // Names a shard for messages, as in "shard 1 at HOST:PORT".
  std::string DescribeShard(size_t shard) const;
};

struct CheckpointSpec {
  double every_seconds = 300;
  int64_t every_steps = 0;  // if positive, it replaces every_seconds
  int keep = 3;
  std::string mirror;  // a folder, or s3://BUCKET/PREFIX; empty if there is none

  bool mirrors_to_s3() const { return mirror.starts_with("s3://"); }
};

struct TablesSpec {
  int copies = 2;            // of each row, if the job has that many shards
  bool bf16 = false;         // rows and their gradients travel as bfloat16
  int64_t memory_bytes = 0;  // a shard's limit; 0 means a part of its machine's memory
};

enum class SecurityMode : uint8_t { kTls, kNone };
constexpr auto Names(SecurityMode) { return NameList("tls", "none"); }

// The DNS name in the certificate of every daemon's metrics port.
inline constexpr const char* kMetricsServerName = "weir-metrics";

struct SecuritySpec {
  std::optional<SecurityMode> mode;  // empty if the job file does not give it
  std::string dir;                   // the folder of credentials; empty without TLS
  // The DNS name in the shards' certificates. Clients check this name instead of a shard's address,
  // because addresses may change.
  std::string server_name = "weir-shard";
  bool metrics_tls = false;  // the metrics port uses TLS too

  bool tls() const { return !dir.empty(); }
  const char* metrics_scheme() const { return metrics_tls ? "https" : "http"; }
};

struct Job {
  std::string name;
  uint64_t seed = 0;
  // This is true for a script job, whose workers are user scripts with their own model, data and
  // optimizer. For the protocol's sake, `training` then describes one endless epoch with a batch
  // size of one.
  bool scripted = false;
  ModelSpec model;
  int64_t inputs = 0;     // 0 means as many as the data has
  std::string init_from;  // if empty, the first weights are drawn from the seed
  DataSpec data;
  TrainingSpec training;
  ConsistencySpec consistency;
  CompressionSpec compression;
  ClusterSpec cluster;
  CheckpointSpec checkpoint;
  SecuritySpec security;
  TablesSpec tables;
  bool relaying = false;  // this process is a relay, which keeps fewer arrays (group_spec.h)
  bool guard = true;      // refuses huge changes, and watches the training loss
  std::string output;
  FeatureSpec features;

  // Messages for the user about keys that were ignored and values that were adjusted.
  std::vector<std::string> notes;

  // Returns true if the shards get their first weights from a worker instead of from the seed.
  bool workers_bring_weights() const { return scripted || !init_from.empty(); }
};

}  // namespace weir
