#include "cli/support.h"
#include "common/report/status_text.h"

namespace weir {

Status StopCommand(const Arguments& arguments) {
  WEIR_ASSIGN(const RunningJob running, FindRunningJob(arguments));
  WEIR_ASSIGN(const JobStatus summary, running.control->Stop("weir stop"));
  return Print(arguments.json ? ToJson(summary) : ResultText(summary));
}

}  // namespace weir
