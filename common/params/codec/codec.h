// Encodes and decodes deltas. docs/protocol.md describes the format.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/params/codec/delta.h"

namespace weir {

// Appends to `payload` the encoded delta of a block that has `size` weights.
void AppendDelta(const Delta& delta, uint32_t size, std::string& payload);

// Decodes one delta for each of the block sizes in `sizes`. An empty payload means that no block
// changes. It fails unless the payload holds exactly these deltas, and also if a value is not
// finite or has a nonzero magnitude below kLeastSent. The payload may be untrusted: nothing outside
// it is read, and each delta allocates at most 4 bytes for each weight of its block.
Status DecodeDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                    std::span<Delta> deltas);

// Returns the most bytes that a sparse delta of `count` entries takes, whatever their positions.
size_t MaxSparseBytes(uint32_t size, uint32_t count);
// Returns the most bytes that a block's delta takes under `rule`.
size_t MaxBlockBytes(uint32_t size, const Rule& rule);

}  // namespace weir
