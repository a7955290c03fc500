#pragma once

#include <memory>
#include <vector>

#include "cli/commands.h"
#include "worker/data/samples.h"
#include "worker/train/evaluate.h"

namespace weir {

// A saved model on a device, with the data that `eval` or `predict` was given.
struct Scoring {
  ModelSpec spec;
  Schema schema;
  Samples samples;
  TrainingDevice device;
  std::vector<DeviceArray<float>> tensors;
  std::vector<const float*> weights;
  std::optional<Network> network;

  static StatusOr<std::unique_ptr<Scoring>> Load(const Arguments& arguments, bool labelled);
};

}  // namespace weir
