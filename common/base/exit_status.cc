#include "common/base/exit_status.h"

#include <sysexits.h>
#include <unistd.h>

#include "common/base/files.h"

namespace weir {
namespace {

constexpr int kExitBadInput = 2;

}  // namespace

int ExitStatusOf(const Status& outcome) {
  if (outcome.ok()) return 0;
  if (absl::IsInvalidArgument(outcome)) return kExitBadInput;
  return absl::IsCancelled(outcome) ? EX_TEMPFAIL : 1;
}

Status OutcomeOfExit(int exit_status, const std::string& reason, Cause cause) {
  if (exit_status == 0) return OkStatus();
  if (exit_status == EX_TEMPFAIL)
    return WithCause(Cause::kToldToLeave, absl::CancelledError(reason));
  return WithCause(cause,
                   exit_status == kExitBadInput ? Invalid("{}", reason) : Failed("{}", reason));
}

CauseReporter::CauseReporter() : wanted_(std::getenv(kReportCauseVariable) != nullptr) {
  unsetenv(kReportCauseVariable);
}

void CauseReporter::Write(const Status& outcome) const {
  if (wanted_ && !outcome.ok())
    WriteAll(STDERR_FILENO, fmt::format("{}{}\n", kCausePrefix, NameOf(CauseOf(outcome))));
}

}  // namespace weir
