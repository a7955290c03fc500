#pragma once

#include "deploy/local/launch.h"
#include "planner/profile.h"

namespace weir {

// Where `profile` writes and `plan` looks, unless they are told otherwise.
inline std::string UsualProfilePath(const Job& job) { return job.output + "/profile.json"; }

// Trains briefly with one shard and one worker of its own, once for each compression setting, in a
// scratch folder. Then writes the result to `path`.
StatusOr<Profile> MakeProfile(const Job& job, const LaunchOptions& options, double seconds,
                              const std::string& path);

}  // namespace weir
