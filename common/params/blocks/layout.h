// Cuts a model into blocks: the unit of threshold, placement and threading.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/params/blocks/manifest.h"

namespace weir {

inline constexpr uint32_t kMaxBlockSize = 256 * 1024;

// Every block but a tensor's last has a multiple of this many weights: one cache line.
inline constexpr uint32_t kBlockAlignment = 16;

// The arrays that travel or are saved, block by block. The values are part of the checkpoint
// format.
enum class ArrayKind : uint8_t { kWeights, kResidual, kMomentum, kSquares, kLocalWeights };

struct Block {
  size_t tensor = 0;
  int64_t offset = 0;  // within the tensor
  uint32_t size = 0;
  int shard = 0;
};

// A block's id is its place in the result: tensor by tensor, in order. Only `shard` depends on
// the number of shards, which get nearly equal numbers of weights.
std::vector<Block> CutIntoBlocks(const Manifest& manifest, int shards);

// The ids of one shard's blocks, ascending.
std::vector<size_t> BlocksOfShard(std::span<const Block> blocks, int shard);

// The id of the tensor's first block, if it has any.
size_t FirstBlockOf(std::span<const Block> blocks, size_t tensor);

bool AllFinite(std::string_view floats);

// Fills `values` with the block's first weights: the same bits on every machine.
void DrawFirstWeights(const Manifest& manifest, const Block& block, uint64_t seed,
                      std::span<float> values);

}  // namespace weir
