#include "common/params/blocks/layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/base/random.h"

namespace weir {
namespace {

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Assigns the blocks from largest to smallest, each to the shard that has the fewest weights so
// far.
void AssignToShards(std::vector<Block>& blocks, int shards) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order,
                           [&](size_t a, size_t b) { return blocks[a].size > blocks[b].size; });
  std::vector<int64_t> load(shards);
  for (const size_t id : order) {
    const auto least = std::ranges::min_element(load);
    *least += blocks[id].size;
    blocks[id].shard = static_cast<int>(least - load.begin());
  }
}

}  // namespace

std::vector<Block> CutIntoBlocks(const Manifest& manifest, int shards) {
  std::vector<Block> blocks;
  for (size_t tensor = 0; tensor < manifest.tensors.size(); ++tensor) {
    const int64_t size = manifest.tensors[tensor].size();
    if (size == 0) continue;
    const int64_t even = DivideUp(size, DivideUp(size, kMaxBlockSize));
    const int64_t piece = DivideUp(even, kBlockAlignment) * kBlockAlignment;
    for (int64_t offset = 0; offset < size; offset += piece) {
      blocks.push_back({tensor, offset, static_cast<uint32_t>(std::min(piece, size - offset))});
    }
  }
  AssignToShards(blocks, shards);
  return blocks;
}

std::vector<size_t> BlocksOfShard(std::span<const Block> blocks, int shard) {
  std::vector<size_t> ids;
  for (size_t id = 0; id < blocks.size(); ++id) {
    if (blocks[id].shard == shard) ids.push_back(id);
  }
  return ids;
}

size_t FirstBlockOf(std::span<const Block> blocks, size_t tensor) {
  return std::ranges::lower_bound(blocks, tensor, {}, &Block::tensor) - blocks.begin();
}

bool AllFinite(std::string_view floats) {
  // Adding 1 to an exponent of all ones, which means infinity or NaN, carries into the top bit. The
  // loop has no branch, so that the compiler vectorizes it.
  uint32_t exponents_full = 0;
  for (size_t at = 0; at + sizeof(float) <= floats.size(); at += sizeof(float)) {
    uint32_t bits = 0;
    std::memcpy(&bits, &floats[at], sizeof(bits));
    exponents_full |= (bits & 0x7f800000U) + 0x00800000U;
  }
  return exponents_full >> 31 == 0;
}

void DrawFirstWeights(const Manifest& manifest, const Block& block, uint64_t seed,
                      std::span<float> values) {
  const uint64_t key = RandomKey(seed, RandomUse::kFirstWeights, block.tensor);
  const float bound = manifest.tensors[block.tensor].init_bound;
  for (size_t i = 0; i < values.size(); ++i) {
    // Only the multiplication by `bound` rounds, so every machine computes the same bits.
    values[i] = (2 * RandomUnit(key, block.offset + i) - 1) * bound;
  }
}

}  // namespace weir
