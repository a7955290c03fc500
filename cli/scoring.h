#pragma once

#include <memory>
#include <vector>

#include "cli/commands.h"
#include "worker/data/samples.h"
#include "worker/train/evaluate.h"

namespace weir {

// A saved model that is loaded onto a device, with the data that `eval` or `predict` was given.
// `weights` points into `tensors`, and `network` uses `device`, so a Scoring must not be moved.
struct Scoring {
  ModelSpec spec;
  Schema schema;
  Samples samples;
  TrainingDevice device;
  std::vector<DeviceArray<float>> tensors;
  std::vector<const float*> weights;
  std::optional<Network> network;

  // Reads the model and the data that the flags name. `labelled` says whether labels are required.
  static StatusOr<std::unique_ptr<Scoring>> Load(const Arguments& arguments, bool labelled);
};

}  // namespace weir
