// The estimates of `weir analyze`, which need neither a profile nor any training.
#pragma once

#include <optional>

#include "planner/projection.h"
#include "planner/roofline.h"
#include "planner/sizes.h"

namespace weir {

// The memory and traffic of a job as it is written, in bytes.
struct ResourceUse {
  double worker_peak_bytes = 0;  // a worker's whole process, with its device memory and its data
  double device_bytes = 0;       // the part of that which is on the training device
  double checkpoint_bytes = 0;   // what a worker needs in addition while it saves its state
  double push_bytes = 0;         // what one worker sends in a step
  double pull_bytes = 0;         // what one worker receives in a step

  // These are for one shard, and are 0 in a job without servers.
  double shard_peak_bytes = 0;     // its memory during a checkpoint
  double shard_traffic_bytes = 0;  // what it receives and sends in a step
};

ResourceUse EstimateResourceUse(const Job& job, const ModelSummary& model_summary);

// What it would take to train a projected model on the projected data.
struct ProjectedWork {
  double epochs = 1;
  Estimate flops;
  std::optional<Estimate> seconds;  // on one device; empty if no device was given
};

// Assumes that work grows in proportion to samples x weights, and that the larger model keeps the
// job's shape, batch size and number of epochs.
ProjectedWork ProjectWork(const Job& job, const ModelSummary& model_summary,
                          const Projection& projection, const std::optional<DeviceSheet>& device);

}  // namespace weir
