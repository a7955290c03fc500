// Turns a job's compression settings into a rule for each block.
#pragma once

#include <span>
#include <vector>

#include "common/job/job.h"
#include "common/params/blocks/layout.h"
#include "common/params/codec/delta.h"

namespace weir {

// A push goes from a worker to a shard, and an update goes from a shard to the workers.
enum class Direction : uint8_t { kPush, kUpdate };

// Returns one rule for each block, by id. The rules do not depend on the number of shards. Under a
// compression ratio, the encoded blocks together take at most their dense float32 size divided by
// the ratio. They can take more if the small blocks' minimum needs more than half of that budget,
// and tensors that are not `thresholded` are always sent whole.
std::vector<Rule> PlanRules(const Manifest& manifest, std::span<const Block> blocks,
                            const CompressionSpec& compression, Direction direction);

// Whether compression.turns applies to a block with this rule from PlanRules.
bool TakesTurns(const Block& block, const Rule& rule);
// Returns the rule for such a block's turn, which takes the bytes of `period` steps.
Rule RuleForTurn(const Block& block, const Rule& rule, int64_t period);

// Returns the most bytes that one step's deltas can take under these rules, over all shards.
size_t MaxEncodedBytes(std::span<const Block> blocks, std::span<const Rule> rules);

}  // namespace weir
