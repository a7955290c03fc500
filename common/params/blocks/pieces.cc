#include "common/params/blocks/pieces.h"

#include <algorithm>

namespace weir {
namespace {

// Every piece costs its sender and its shard a message, and wakes their threads. These limits keep
// that cost well below the time that overlapping saves.
constexpr size_t kMostParts = 32;
constexpr size_t kMostPiecesPerRound = 64;  // for one shard, from all workers
constexpr size_t kLeastWeightsPerPiece = size_t{1} << 20;
constexpr size_t kLeastBytesPerPiece = 2048;
constexpr size_t kLeastBlocksPerThread = 4;
// A piece of this size is worth its cost whatever the other limits say.
constexpr size_t kAmpleBytesPerPiece = size_t{256} << 10;

}  // namespace

// In the other modes the next step does not wait for the push, so pieces would gain nothing. An
// optimizer on the shard needs the shares of a whole round before it can select anything.
bool AllowsPieces(const Job& job) {
  return job.consistency.mode == Mode::kSync &&
         job.training.optimizer.placement == Placement::kWorker;
}

size_t PartsPerPush(PushSize push, size_t shards, size_t workers, size_t threads) {
  const size_t bytes = push.bytes / shards;
  const size_t affordable =
      std::min({push.weights / shards / kLeastWeightsPerPiece, bytes / kLeastBytesPerPiece,
                kMostPiecesPerRound / std::max<size_t>(workers, 1),
                push.blocks / threads / kLeastBlocksPerThread});
  return std::clamp<size_t>(std::max(affordable, bytes / kAmpleBytesPerPiece), 1, kMostParts);
}

std::vector<size_t> CutEvenly(std::span<const Block> blocks, size_t parts) {
  size_t total = 0;
  for (const Block& block : blocks) total += block.size;
  std::vector<size_t> ends;
  size_t weights = 0;
  for (size_t id = 0; id + 1 < blocks.size() && ends.size() + 1 < parts; ++id) {
    weights += blocks[id].size;
    if (weights * parts >= total * (ends.size() + 1)) ends.push_back(id + 1);
  }
  return ends;
}

}  // namespace weir
