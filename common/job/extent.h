#pragma once

#include "common/base/status.h"
#include "common/job/description.h"

namespace weir {

// One sample's values between two layers, channel after channel. A flat input is one channel.
struct Extent {
  int64_t channels = 1;
  int64_t length = 0;

  int64_t size() const { return channels * length; }
};

// That of the inputs, then that of each layer's outputs.
std::vector<Extent> Extents(const ModelSpec& model, int64_t inputs);

// Fails if a layer would have no outputs, or too many.
Status CheckExtents(const ModelSpec& model, int64_t inputs);

// For a layer that has weights. As in PyTorch's Linear and Conv1d.
std::vector<int64_t> WeightShape(const Layer& layer, Extent in);

}  // namespace weir
