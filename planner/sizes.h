// Estimates the memory of a job's processes and the size of their messages, in bytes.
#pragma once

#include "common/params/blocks/manifest.h"
#include "planner/workload.h"

namespace weir {

// What is known of a model and its data without training it.
struct ModelSummary {
  Manifest manifest;                 // its samples are 0 if there is no data
  std::optional<Workload> workload;  // empty if only the number of weights is known
  double data_bytes = 0;
  double batch_bytes = 0;  // the size of one sample in a worker's batch
  // The activations of a built-in model are allocated for this many rows at least.
  double evaluation_rows = 0;
};

// Returns the summary of a model that is one tensor with this many weights. It fails if no job
// could have a model of that size.
StatusOr<ModelSummary> SummaryOfSize(double parameters);

struct Sizes {
  // The largest payloads that one worker sends and receives in a step.
  double push_bytes = 0;
  double pull_bytes = 0;

  Affine device_bytes;          // a worker's arrays and activations, on the GPU or the CPU
  Affine host_bytes;            // its program, batches, messages and update log, but not its data
  double checkpoint_bytes = 0;  // the copy that a worker holds while it saves its state
  double shard_bytes = 0;       // the arrays of all shards together

  // Returns the peak memory of one shard's process, including its copy during a checkpoint.
  double ShardPeak(double shards, double workers, double window) const;
};

Sizes SizesOf(const Job& job, const ModelSummary& model_summary);

}  // namespace weir
