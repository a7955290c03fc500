// One process of a job without servers.
#pragma once

#include "peer/process_group.h"
#include "worker/service/worker_runtime.h"
#include "worker/train/open_device.h"

namespace weir {

struct RankOptions {
  DeviceChoice device;
  WorkerOptions worker;  // those of all ranks; each derives its own
  bool restart = false;
  ProcessGroup::Quit quit;
};

// The job for a number of workers.
using JobLoader = std::function<StatusOr<Job>(int workers)>;

// If the ranks agree on the outcome, only rank 0 returns a failure, so that it is said once.
Status RunRank(const Job& written, const JobLoader& load, RankOptions options);

}  // namespace weir
