#include "common/telemetry/report/bottleneck.h"

#include <algorithm>

namespace weir {
namespace {

double Busy(const WorkerStatus& worker) {
  return worker.data_seconds + worker.compute_seconds + worker.encode_seconds;
}

double WaitFraction(const WorkerStatus& worker) {
  return worker.wait_seconds / std::max(Busy(worker) + worker.wait_seconds, 1e-9);
}

void KeepActive(std::vector<WorkerStatus>& workers) {
  std::erase_if(workers, [](const WorkerStatus& worker) {
    return worker.steps == 0 || worker.state == "left";
  });
}

// One use of a worker's time, and what would shorten it.
struct Cost {
  const char* name;
  double seconds;
  std::string advice;
};

std::string SendLess(const CompressionSpec& compression) {
  if (compression.type != CompressionType::kThreshold) return "set compression.type to threshold";
  if (compression.automatic) return "raise compression.max_ratio";
  return compression.threshold > 0 ? "raise compression.threshold and compression.ratio"
                                   : "raise compression.ratio";
}

// In sync mode a shard's time is a part of each worker's wait. In the other modes a shard works
// during the step, and is waited for only if it needs most of that step.
Cost WaitingCost(const Job& job, const WorkerStatus& worker, double shard_seconds,
                 std::optional<int64_t> window) {
  const bool overlaps = job.consistency.window() > 1;
  const double available =
      overlaps ? 0.7 * (Busy(worker) + worker.wait_seconds) : 0.5 * worker.wait_seconds;
  if (shard_seconds * static_cast<double>(worker.steps) > available) {
    return {"shard", worker.wait_seconds,
            "give the shards more cores, add shards to cluster.servers, or " +
                SendLess(job.compression)};
  }
  if (job.cluster.exchange == ExchangeType::kAllReduce)
    return {"link", worker.wait_seconds, "set cluster.exchange to server, which compresses"};
  std::string advice = SendLess(job.compression);
  const ConsistencySpec& consistency = job.consistency;
  if (!job.cluster.serverless() && (!consistency.adapts() || window == consistency.most_window())) {
    advice += "; if the round trip is long, ";
    advice += consistency.mode == Mode::kSync ? "set consistency.mode to ssp"
              : consistency.adapts()          ? "raise consistency.max_staleness"
                                              : "raise consistency.staleness or set it to auto";
  }
  return {"link", worker.wait_seconds, advice};
}

}  // namespace

// The worker that waits least is the slowest, and limits the job. If even that worker spends most
// of its time waiting, the limit is the network or the shards.
SpeedLimit FindSpeedLimit(std::vector<WorkerStatus> workers) {
  KeepActive(workers);
  if (workers.empty()) return {};
  const auto [least, most] = std::ranges::minmax_element(workers, {}, WaitFraction);
  if (WaitFraction(*least) > 0.5) return {"the network or the shards"};
  const double longest =
      std::max({least->data_seconds, least->compute_seconds, least->encode_seconds});
  const char* phase = longest == least->compute_seconds  ? "compute"
                      : longest == least->encode_seconds ? "encode"
                                                         : "data";
  if (WaitFraction(*most) - WaitFraction(*least) <= 0.25) return {phase};
  return {fmt::format("{} on worker {}", phase, least->name), least->name};
}

void DescribeLimit(const Job& job, double shard_seconds, JobStatus& status) {
  constexpr double kShareWorthAdvice = 0.15;
  std::vector<WorkerStatus> workers = status.workers;
  KeepActive(workers);
  if (workers.empty()) return;
  if (const std::optional<std::string> slow = FindSpeedLimit(workers).slow_worker) {
    status.limit = "slowest worker";
    const bool may_be_async = !job.consistency.adapts() && !job.cluster.serverless();
    status.advice = fmt::format(
        "{}replace worker {}",
        may_be_async ? "use ssp with `staleness: auto`, set consistency.mode to async, or " : "",
        *slow);
    return;
  }
  const WorkerStatus& worker = *std::ranges::min_element(workers, {}, WaitFraction);
  const Cost other = std::max(
      {Cost{"coding", worker.encode_seconds,
            "use a larger batch, give the workers more threads, or " + SendLess(job.compression)},
       Cost{"data", worker.data_seconds, "give the workers more cores"},
       WaitingCost(job, worker, shard_seconds, status.window)},
      [](const Cost& a, const Cost& b) { return a.seconds < b.seconds; });
  const double share = other.seconds / std::max(Busy(worker) + worker.wait_seconds, 1e-9);
  if (other.seconds > worker.compute_seconds) {
    status.limit = other.name;
    status.advice = other.advice;
    return;
  }
  status.limit = "device";
  status.advice = "use more workers, faster ones or a lower precision";
  if (share >= kShareWorthAdvice) {
    status.advice += fmt::format(". To shorten the {:.0f}% of a step that is due to `{}`, {}",
                                 100 * share, other.name, other.advice);
  }
}

}  // namespace weir
