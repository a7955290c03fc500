// The shapes of the values that pass between the layers of a built-in model.
#pragma once

#include "common/base/status.h"
#include "common/job/description.h"

namespace weir {

// The shape of one sample's values between two layers. The values are stored one channel after
// another. A flat input has one channel.
struct Extent {
  int64_t channels = 1;
  int64_t length = 0;

  int64_t size() const { return channels * length; }
};

// Returns the extent of the model's inputs, followed by the extent of each layer's outputs.
std::vector<Extent> Extents(const ModelSpec& model, int64_t inputs);

// Fails as bad input if a layer would have no outputs, or more than kMaxWidth.
Status CheckExtents(const ModelSpec& model, int64_t inputs);

// Returns the shape of a layer's weight tensor, as in PyTorch's Linear and Conv1d. The layer must
// have weights.
std::vector<int64_t> WeightShape(const Layer& layer, Extent in);

}  // namespace weir
