// Explains why a job makes no progress.
#pragma once

#include "server/coordinator/generation.h"

namespace weir {

struct WaitingFor {
  std::string whom;             // completes the sentence "the job is waiting for ..."
  std::vector<int64_t> shards;  // the shards with which `whom` begins
  bool weights_lost = false;    // no worker that has called holds some shard's weights
};

// `generation` is null while the job is starting.
WaitingFor ExplainWait(const CoordinatorContext& context, const Generation* generation);

// Whether every worker is busy in its script's own code, which has no deadline.
bool AllInUserCode(const CoordinatorContext& context, const Generation& generation);

}  // namespace weir
