// The groups of processes that `weir run` and `weir worker --processes` start on this machine.
#pragma once

#include <string>
#include <vector>

#include "deploy/local/launch.h"
#include "deploy/local/supervisor.h"

namespace weir {

// Lists the shards and then the workers of `weir run`. Their command lines differ from the user's
// in that they name the addresses in `job.cluster.servers`, share this machine's cores and log
// less.
std::vector<Supervisor::Daemon> DaemonsOf(const Job& job, LaunchOptions options);

// Copies the job's text into a file in memory, which lasts as long as the descriptor. A restarted
// daemon reads this copy, so it gets the same job even if the user has edited or deleted the file.
StatusOr<Descriptor> SnapshotJob(const std::string& text);

// Runs `count` workers as child processes, relays their logs and returns when all have ended. Each
// gets its own name, state directory and metrics port. If one fails, it is not restarted and the
// others continue. Returns the first failure, if there is one.
Status RunWorkerProcesses(const Job& job, const LaunchOptions& options, int count);

}  // namespace weir
