// Reads what an earlier run has left in the job's output folder, and decides whether to resume.
#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/telemetry/report/job_status.h"
#include "server/control/run_bootstrap.h"

namespace weir {

class Mirror;

// What the command line says about earlier runs. At most one of the two is set.
struct StartOptions {
  bool restart = false;
  std::string resume_from;  // the path of a checkpoint
};

// Fills in every member but `checkpoints`, and reads no weights. Without `restart`, it fails as bad
// input if the job would overwrite a finished job or another model.
StatusOr<OutputState> ReadOutputState(const Job& job, const StartOptions& start);

// The same for the process that has claimed the folder. It first fetches a checkpoint from the
// mirror if the folder has none, and makes a copy of `resume_from` the newest checkpoint.
StatusOr<OutputState> PrepareOutput(const Job& job, const StartOptions& start, Mirror& mirror);

// The failure for a job that differs from its checkpoint.
Status CannotResume(const Job& job, const std::string& difference);

// Whether the job has the same layers and loss as the saved model.
bool SameModel(const Job& job, const Manifest& saved);

// False for the summary of a shard 0 that got SIGTERM while the job went on.
bool JobHasEnded(const JobStatus& summary);

// Writes the model that a checkpoint holds.
Status WriteModelOf(const CheckpointReader& checkpoint, const std::string& path);

// Opens a job's checkpoint that the user has named with this flag.
StatusOr<CheckpointReader> OpenChosen(const char* flag, const std::string& path, bool verify);

}  // namespace weir
