// Decides how a push is cut into pieces. docs/architecture.md explains the pipeline.
#pragma once

#include <span>
#include <vector>

#include "common/params/blocks/layout.h"

namespace weir {

struct PushSize {
  size_t weights;
  size_t blocks;
  size_t bytes;  // to all shards together
};

// Whether the job's pushes and updates may travel in pieces at all.
bool AllowsPieces(const Job& job);

// Returns the number of messages in which a push should go to each shard. `threads` are those that
// select it.
size_t PartsPerPush(PushSize push, size_t shards, size_t workers, size_t threads);

// Returns the ends of all parts but the last. The parts have about equal numbers of weights.
std::vector<size_t> CutEvenly(std::span<const Block> blocks, size_t parts);

}  // namespace weir
