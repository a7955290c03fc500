// Writes and reads models as safetensors files. docs/outputs.md describes the format.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/description.h"
#include "common/job/schema.h"
#include "common/params/blocks/layout.h"

namespace weir {

// Returns a manifest with a built-in model's tensors, constants and metadata. The tensors are the
// weight and then the bias of each layer that has them. The model and schema.inputs must have
// passed CheckExtents.
Manifest DescribeModel(const ModelSpec& model, const Schema& schema);

// Returns the bytes that come before the data of the manifest's constants and tensors. Tensors with
// wider elements come first.
std::string SafetensorsHeader(const Manifest& manifest);

// Returns the weights of the block with this id as float32 bytes.
using BlockReader = std::function<StatusOr<std::string>(size_t id, const Block& block)>;

// Writes a model file from the blocks that `read_block` returns. It keeps only one block in memory
// at a time, or one whole tensor if that has aliases. It fails with Cause::kDiverged if a weight is
// not finite. After a failure, an existing file at `path` is unchanged.
Status WriteModelFile(const std::string& path, const Manifest& manifest, int shards,
                      const BlockReader& read_block);

struct SavedModel {
  ModelSpec spec;
  Schema schema;
  std::vector<std::vector<float>> tensors;  // in DescribeModel's order
};

// Reads a built-in model. Fails as bad input for a damaged file or for a script's model.
StatusOr<SavedModel> ReadModelFile(const std::string& path);

// Writes the file `to` with the tensors of `from` and this manifest's metadata. WriteModelFile must
// have written `from` for the same model. Fails with NotFound if `from` is missing or too short.
Status CopyModelFile(const std::string& from, const std::string& to, const Manifest& manifest);

// Returns the metadata of a safetensors file, without reading any tensor.
StatusOr<std::map<std::string, std::string>> ReadModelMetadata(const std::string& path);

}  // namespace weir
