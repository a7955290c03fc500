// Models as safetensors files. docs/outputs.md gives the format.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/blocks/layout.h"
#include "common/model/description.h"

namespace weir {

// Applied to raw inputs as (x - shift) * scale. Each holds one value, or one for each input.
struct InputScaling {
  std::vector<float> shift = {0};
  std::vector<float> scale = {1};
};

// A built-in model's tensors, constants and metadata: weight, then bias, of each dense layer.
Manifest DescribeModel(const ModelSpec& model, int64_t inputs, const InputScaling& scaling);

// Returns the weights of the block with this id as float32 bytes.
using BlockReader = std::function<StatusOr<std::string>(size_t id, const Block& block)>;

// Holds one block at a time, or one tensor that has several names. On failure, what was at `path`
// stays.
Status WriteModelFile(const std::string& path, const Manifest& manifest, int shards,
                      const BlockReader& read_block);

struct SavedModel {
  ModelSpec spec;
  int64_t inputs = 0;
  InputScaling scaling;
  std::vector<std::vector<float>> tensors;  // in DescribeModel's order
};

StatusOr<SavedModel> ReadModelFile(const std::string& path);

}  // namespace weir
