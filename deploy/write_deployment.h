#pragma once

#include <string>
#include <vector>

#include "deploy/deployment.h"

namespace weir {

// What `weir deploy` was asked to write.
struct DeployRequest {
  std::string job;                     // the path of the job file
  std::vector<std::string> overrides;  // each is "key.path=VALUE"
  std::vector<std::string> script;     // the user's command; empty for a built-in model
  std::string output;                  // the folder to write
  // The caller must have validated these, because some go into the files without quoting.
  DeployOptions options;
};

struct WrittenDeployment {
  Deployment deployment;
  DeployedFiles files;
};

// Writes the files that run a job under `target`. The folder must be new, empty or written by an
// earlier call. The earlier call's files are replaced or removed, but its credentials are reused,
// and files that the user has added are kept. A failure may leave the folder partly written.
StatusOr<WrittenDeployment> WriteDeployment(const DeployRequest& request, Target target);

}  // namespace weir
