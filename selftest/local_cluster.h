#pragma once

#include <vector>

#include "common/telemetry/report/job_status.h"
#include "worker/client/shard_exchange.h"
#include "worker/data/job_data.h"

namespace weir {

struct LocalResult {
  Status outcome;
  JobStatus summary;
  std::vector<float> weights;
  std::vector<std::vector<float>> replicas;  // by worker
  int64_t checksum_mismatches = 0;
};

// Runs a whole job in this process: the production trainer on a thread for each worker, over the
// in-process form of the exchange. `open` is called on that thread; without it, all use the CPU.
using OpenWorkerDevice = std::function<StatusOr<TrainingDevice>(size_t worker)>;
LocalResult TrainInProcess(const Job& job, const JobData& data,
                           const OpenWorkerDevice& open = nullptr,
                           const ShardExchange::Observer& observer = nullptr);

}  // namespace weir
