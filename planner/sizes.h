// The memory of a job's processes, and the bytes between them.
#pragma once

#include "common/params/blocks/manifest.h"
#include "planner/workload.h"

namespace weir {

// What is known of a model and its data without training it.
struct ModelSummary {
  Manifest manifest;                 // its samples are 0 if there is no data
  std::optional<Workload> workload;  // empty if only the number of weights is known
  double data_bytes = 0;
  double batch_bytes = 0;  // of one sample, as a worker gathers it
  // The activations of a built-in model are allocated for this many rows at least.
  double evaluation_rows = 0;
};

// One tensor of that size. Fails if no job could have it.
StatusOr<ModelSummary> SummaryOfSize(double parameters);

struct Sizes {
  // The most payload of one worker's step.
  double push_bytes = 0;
  double pull_bytes = 0;

  Affine device_bytes;          // a worker's arrays and activations, wherever they are
  Affine host_bytes;            // besides those and the data: program, batches, messages and log
  double checkpoint_bytes = 0;  // the copy that a worker holds while it saves its state
  double shard_bytes = 0;       // of all shards' arrays together

  // Of each shard's process, with the copy that it holds during a checkpoint.
  double ShardPeak(double shards, double workers, double window) const;
};

Sizes SizesOf(const Job& job, const ModelSummary& model_summary);

}  // namespace weir
