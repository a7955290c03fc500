// What several subcommands share.
#pragma once

#include <memory>
#include <string_view>

#include "cli/commands.h"
#include "common/base/exit_status.h"
#include "common/rpc/control.h"
#include "deploy/local/launch.h"

namespace weir {

// Writes to standard output.
Status Print(std::string_view text);

// Picks out the flags that are passed on to child processes.
LaunchOptions LaunchOptionsOf(const Arguments& arguments);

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
