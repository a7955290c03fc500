// Deltas as bytes. docs/protocol.md gives the format.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/params/codec/delta.h"

namespace weir {

// Appends the delta of a block with `size` weights.
void AppendDelta(const Delta& delta, uint32_t size, std::string& payload);

// Reads one delta for each of `sizes`; an empty payload means that none changes. It refuses any
// payload that is not exactly that, or that holds a value which is not finite or is below
// kLeastSent. It reads nothing outside `payload`, and allocates at most one block's worth a block.
Status DecodeDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                    std::span<Delta> deltas);

// The most bytes that `count` entries take, wherever in the block they lie.
size_t MaxSparseBytes(uint32_t size, uint32_t count);
size_t MaxBlockBytes(uint32_t size, const Rule& rule);

}  // namespace weir
