#include "cli/support.h"
#include "common/base/log.h"
#include "common/telemetry/report/status_text.h"

namespace weir {

Status StopCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const RunningJob running, FindRunningJob(arguments));
  WEIR_ASSIGN(const JobStatus status,
              running.control->GetStatus(running.job.cluster.worker_timeout_seconds));
  if (const StatusOr<Description> description = running.control->Describe(); description.ok())
    WEIR_TRY(CheckSameJob(arguments, running, *description));
  if (!status.waiting_for.empty())
    LogInfo("the job is waiting for {}, and a stop may have to as well", status.waiting_for);
  WEIR_ASSIGN(const JobStatus summary, running.control->Stop("weir stop"));
  return Print(arguments.json ? ToJson(summary) : ResultText(summary));
}

}  // namespace weir
