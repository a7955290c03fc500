// Functions that several subcommands use.
#pragma once

#include <memory>
#include <string_view>

#include "cli/commands.h"
#include "common/base/exit_status.h"
#include "common/rpc/control.h"
#include "deploy/local/launch.h"

namespace weir {

// Writes all of `text` to standard output, without buffering.
Status Print(std::string_view text);

// Picks out the flags that are passed on to child processes.
LaunchOptions LaunchOptionsOf(const Arguments& arguments);

// A connection to shard 0 of a job.
struct RunningJob {
  Job job;
  Address address;
  std::unique_ptr<Control> control;
};
// Takes the address from --server, or else from endpoints.json in the job's output, or else from
// cluster.servers. Success does not mean that a job is running there; the first call finds that
// out.
StatusOr<RunningJob> FindRunningJob(const Arguments& arguments);

// Fails if the job at that address trains a different model, as happens when another job has taken
// over the address. The check is skipped if the user gave the address with --server.
Status CheckSameJob(const Arguments& arguments, const RunningJob& running,
                    const Description& description);

}  // namespace weir
