#pragma once

#include "deploy/local/launch.h"
#include "planner/profile.h"

namespace weir {

// The default path at which `weir profile` writes and `weir plan` reads the profile.
inline std::string UsualProfilePath(const Job& job) { return job.output + "/profile.json"; }

// Measures the job's costs and writes them to `path`. It starts one shard and one worker in a
// temporary folder, and trains for at least `seconds` with each compression setting, and for a
// built-in model also with a second batch size. A failure leaves an existing file at `path`
// unchanged. Call it from the main thread; it installs handlers for SIGINT, SIGTERM and SIGHUP.
StatusOr<Profile> MakeProfile(const Job& job, const LaunchOptions& options, double seconds,
                              const std::string& path);

}  // namespace weir
