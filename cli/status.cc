#include "cli/support.h"
#include "common/telemetry/report/status_text.h"

namespace weir {

Status StatusCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const RunningJob running, FindRunningJob(arguments));
  WEIR_ASSIGN(const JobStatus status,
              running.control->GetStatus(running.job.cluster.worker_timeout_seconds));
  if (status.shard != 0) {
    return Invalid("{} is shard {}; only shard 0 knows the job's status",
                   running.address.ToString(), status.shard);
  }
  return Print(arguments.json ? ToJson(status) : StatusText(status));
}

}  // namespace weir
