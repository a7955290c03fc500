// The worker daemon, which runs the built-in trainer over gRPC and serves its metrics.
#pragma once

#include "worker/service/worker_runtime.h"
#include "worker/train/open_device.h"

namespace weir {

// Returns when the job has ended, the worker has failed, or a signal has told it to leave.
Status RunWorker(const Job& job, const DeviceChoice& device, const WorkerOptions& options);

}  // namespace weir
