// Turns a job's compression settings into a rule for each block.
#pragma once

#include <span>
#include <vector>

#include "common/job/job.h"
#include "common/params/blocks/layout.h"
#include "common/params/codec/delta.h"

namespace weir {

enum class Direction : uint8_t { kPush, kUpdate };

// The rules do not depend on the number of shards. With `ratio`, the encoded blocks together stay
// within the dense float32 size over the ratio, unless the small blocks' minimum alone takes more
// than half of that.
std::vector<Rule> PlanRules(const Manifest& manifest, std::span<const Block> blocks,
                            const CompressionSpec& compression, Direction direction);

// The most bytes that these rules can release in one step, over all shards.
size_t MaxEncodedBytes(std::span<const Block> blocks, std::span<const Rule> rules);

}  // namespace weir
