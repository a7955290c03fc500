// The worker daemon: the built-in trainer behind gRPC, with its metrics and signals.
#pragma once

#include <string>

#include "common/job/job.h"
#include "worker/train/open_device.h"

namespace weir {

struct WorkerOptions {
  std::string name;  // empty: the host's name and the process id
  DeviceChoice device;
  Address metrics;
  std::string state_dir;  // empty: its own state is not saved
};

// Returns when the job has ended.
Status RunWorker(const Job& job, const WorkerOptions& options);

}  // namespace weir
