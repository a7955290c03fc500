// What several subcommands share.
#pragma once

#include <memory>
#include <string_view>

#include "cli/commands.h"
#include "common/rpc/control.h"

namespace weir {

// The process's exit status for an outcome, and the outcome of a child that exited so.
int ExitStatusOf(const Status& outcome);
Status OutcomeOfExit(int exit_status, const std::string& reason);

// Writes to standard output.
Status Print(std::string_view text);

// Shard 0 of the running job: at --server, else as endpoints.json says, else as the job does.
struct RunningJob {
  Job job;
  Address address;
  std::unique_ptr<Control> control;
};
StatusOr<RunningJob> FindRunningJob(const Arguments& arguments);

// Another job may be at the address by now. With --server, the user has chosen.
Status CheckSameJob(const Arguments& arguments, const RunningJob& running,
                    const Description& description);

}  // namespace weir
