// Real pushes for generated workers to replay.
#pragma once

#include "common/job/job.h"
#include "common/params/blocks/manifest.h"
#include "common/protocol/payload.h"

namespace weir {

// One step's push to one shard, in both of the forms that a shard may ask for.
struct RecordedPush {
  Payload interleaved;
  // In the split form: the pieces and then the rest, each with the number of blocks before it.
  std::vector<std::pair<size_t, Payload>> parts;
};

struct Recording {
  Manifest manifest;
  std::vector<std::vector<RecordedPush>> pushes;  // by step, then by shard
};

// Trains the job's built-in model for a few steps, and keeps the pushes.
StatusOr<Recording> RecordTraining(const Job& job);

// Reads a folder that bench/capacity/record_gpt2.py has written for the job's number of shards.
StatusOr<Recording> ReadRecording(const Job& job, const std::string& folder);

}  // namespace weir
