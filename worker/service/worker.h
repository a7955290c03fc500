// The worker daemon: the built-in trainer behind gRPC, with its metrics and signals.
#pragma once

#include "worker/service/worker_runtime.h"
#include "worker/train/open_device.h"

namespace weir {

// Returns when the job has ended.
Status RunWorker(const Job& job, const DeviceChoice& device, const WorkerOptions& options);

}  // namespace weir
