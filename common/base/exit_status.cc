#include "common/base/exit_status.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <sysexits.h>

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

CausePipe::CausePipe() {
  const char* number = std::getenv(kCausePipeVariable);
  if (number == nullptr) return;
  if (!absl::SimpleAtoi(number, &descriptor_) || fcntl(descriptor_, F_SETFD, FD_CLOEXEC) != 0)
    descriptor_ = -1;
  unsetenv(kCausePipeVariable);
}

void CausePipe::Write(const Status& outcome) const {
  if (descriptor_ >= 0 && !outcome.ok()) WriteAll(descriptor_, NameOf(CauseOf(outcome)));
}

}  // namespace weir
