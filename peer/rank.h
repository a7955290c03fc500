// Runs one process of a job without servers.
#pragma once

#include "peer/process_group.h"
#include "server/service/resume.h"
#include "worker/service/worker_runtime.h"
#include "worker/train/open_device.h"

namespace weir {

struct RankOptions {
  DeviceChoice device;
  WorkerOptions worker;  // the same on all ranks; each derives its own from them
  StartOptions start;
  ProcessGroup::Quit quit;
};

// Loads the job for this number of workers.
using JobLoader = std::function<StatusOr<Job>(int workers)>;

// Joins the other ranks and trains until the job ends. `written` is the job as its file gives it.
// If all ranks have the same outcome, only rank 0 returns a failure, so that it is reported once.
Status RunRank(const Job& written, const JobLoader& load, RankOptions options);

}  // namespace weir
