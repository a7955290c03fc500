// Models as safetensors files. docs/outputs.md gives the format.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/description.h"
#include "common/job/schema.h"
#include "common/params/blocks/layout.h"

namespace weir {

// A built-in model's tensors, constants and metadata: weight, then bias, of each layer that has
// them. The inputs must have passed CheckExtents.
Manifest DescribeModel(const ModelSpec& model, const Schema& schema);

// Returns the weights of the block with this id as float32 bytes.
using BlockReader = std::function<StatusOr<std::string>(size_t id, const Block& block)>;

// Holds one block at a time, or one tensor that has several names. On failure, what was at `path`
// stays.
Status WriteModelFile(const std::string& path, const Manifest& manifest, int shards,
                      const BlockReader& read_block);

struct SavedModel {
  ModelSpec spec;
  Schema schema;
  std::vector<std::vector<float>> tensors;  // in DescribeModel's order
};

StatusOr<SavedModel> ReadModelFile(const std::string& path);

// Writes the tensors of `from`, a file that WriteModelFile made for the same model, with this
// manifest's metadata. A fault of `from` is NotFound.
Status CopyModelFile(const std::string& from, const std::string& to, const Manifest& manifest);

// Reads no tensor.
StatusOr<std::map<std::string, std::string>> ReadModelMetadata(const std::string& path);

}  // namespace weir
