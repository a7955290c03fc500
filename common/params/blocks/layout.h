// Cuts a model into blocks. A block is a contiguous part of one tensor. Each block has its own
// compression threshold, belongs to one shard, and is processed by one CPU thread at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/params/blocks/manifest.h"

namespace weir {

inline constexpr uint32_t kMaxBlockSize = 256 * 1024;

// Every block except a tensor's last has a multiple of this many weights, which fill a cache line.
inline constexpr uint32_t kBlockAlignment = 16;

// The arrays of a block that can be sent or saved. The values are part of the checkpoint format.
enum class ArrayKind : uint8_t { kWeights, kResidual, kMomentum, kSquares, kLocalWeights };

struct Block {
  size_t tensor = 0;
  int64_t offset = 0;  // the index of the block's first weight within the tensor
  uint32_t size = 0;
  int shard = 0;
};

// Returns the blocks of all tensors, in the manifest's order. A block's id is its index in the
// result. The shards get nearly equal numbers of weights. Only Block::shard depends on `shards`.
std::vector<Block> CutIntoBlocks(const Manifest& manifest, int shards);

// Returns the ids of one shard's blocks, in ascending order.
std::vector<size_t> BlocksOfShard(std::span<const Block> blocks, int shard);

// Returns the id of the tensor's first block. For an empty tensor, which has no blocks, it returns
// the id that follows the earlier tensors' blocks.
size_t FirstBlockOf(std::span<const Block> blocks, size_t tensor);

// Returns whether these float32 bytes hold no infinity and no NaN.
bool AllFinite(std::string_view floats);

// Fills `values` with the block's first weights. Every machine draws the same bits from a seed.
void DrawFirstWeights(const Manifest& manifest, const Block& block, uint64_t seed,
                      std::span<float> values);

}  // namespace weir
