#include "common/base/exit_status.h"

#include <sysexits.h>

namespace weir {
namespace {

constexpr int kExitBadInput = 2;

}  // namespace

int ExitStatusOf(const Status& outcome) {
  if (outcome.ok()) return 0;
  if (absl::IsInvalidArgument(outcome)) return kExitBadInput;
  return absl::IsCancelled(outcome) ? EX_TEMPFAIL : 1;
}

Status OutcomeOfExit(int exit_status, const std::string& reason) {
  if (exit_status == 0) return OkStatus();
  if (exit_status == EX_TEMPFAIL) return absl::CancelledError(reason);
  return exit_status == kExitBadInput ? Invalid("{}", reason) : Failed("{}", reason);
}

}  // namespace weir
