// The deltas of many blocks, and their form as a payload.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/params/codec/delta.h"

namespace weir {

// The blocks of one shard within a store's tables, where they are adjacent and in the order of ids.
struct ShardBlocks {
  std::vector<size_t> ids;
  std::vector<uint32_t> sizes;
  size_t first = 0;  // the index of the first block in the tables
};

// One delta for each block of a store, in the order of the store's tables. It is a plain value on
// the host, so different sets can be encoded, decoded and applied independently.
//
// Functions that return a set take a `recycled` one and reuse its memory. A caller that hands back
// the previous step's set allocates nothing.
struct DeltaSet {
  std::vector<Delta> deltas;
};

// Returns the payload that holds the set's deltas for one shard's blocks.
std::string Encode(const DeltaSet& set, const ShardBlocks& blocks);

// Returns a set with the payload's deltas for these blocks. Its deltas for other blocks mean
// nothing. Fails for a payload that is malformed.
StatusOr<DeltaSet> Decode(std::string_view payload, const ShardBlocks& blocks,
                          DeltaSet recycled = {});

}  // namespace weir
