#include "worker/service/worker.h"

#include "cli/support.h"
#include "common/base/process.h"

namespace weir {

Status WorkerCommand(const Arguments& arguments) {
  CatchLeaveSignals();
  WEIR_ASSIGN(const DeviceChoice device, DeviceChoice::Parse(arguments.device));
  WEIR_ASSIGN(const Job job, LoadJobWithAddresses(arguments));
  return RunWorker(job, {arguments.name,
                         device,
                         {arguments.metrics_host, arguments.metrics_port},
                         arguments.state_dir});
}

}  // namespace weir
