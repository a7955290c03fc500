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

// Opens the device of one worker.
using OpenWorkerDevice = std::function<StatusOr<TrainingDevice>(size_t worker)>;
// Runs a whole job in this process, without a network. Each worker runs the production trainer on
// its own thread, and calls `open` on that thread. Without `open`, all workers use the CPU.
LocalResult TrainInProcess(const Job& job, const JobData& data,
                           const OpenWorkerDevice& open = nullptr,
                           const ShardExchange::Observer& observer = nullptr);

}  // namespace weir
