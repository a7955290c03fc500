// What an earlier run has left in `output`.
#pragma once

#include "common/checkpoint/checkpoint_store.h"
#include "common/telemetry/report/job_status.h"
#include "server/control/run_bootstrap.h"

namespace weir {

// All but the shelf. Without `restart`, fails as bad input if the job would overwrite a finished
// job or another model. Reads no weights.
StatusOr<OutputState> ReadOutputState(const Job& job, bool restart);

// For a job that differs from its checkpoint.
Status CannotResume(const Job& job, const std::string& difference);

// By layers and loss.
bool SameModel(const Job& job, const Manifest& saved);

// A shard 0 that leaves alone writes a summary too.
bool JobHasEnded(const JobStatus& summary);

// Writes the model that a checkpoint holds.
Status WriteModelOf(const CheckpointReader& checkpoint, const std::string& path);

}  // namespace weir
