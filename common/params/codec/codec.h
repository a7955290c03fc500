// Encodes and decodes deltas. docs/protocol.md describes the format.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/params/codec/delta.h"

namespace weir {

// The two orders in which a sparse delta's bits can be written. They take the same number of bytes,
// and decoders read both.
enum class SparseForm : uint8_t {
  kInterleaved,  // entry after entry, which is all that Weir 0.1 reads
  kSplit,        // in two streams, which vector instructions read many entries at a time
};

// Appends to `payload` the encoded delta of a block that has `size` weights.
void AppendDelta(const Delta& delta, uint32_t size, std::string& payload,
                 SparseForm form = SparseForm::kSplit);

// One block's delta within a payload, which FindDeltas has checked.
struct EncodedDelta {
  std::string_view bytes;
  uint32_t count = 0;  // of its entries or values
};
inline constexpr EncodedDelta kNoChange{{"\0", 1}};

// Checks the deltas of a payload, and appends them to `found`. The payload holds deltas for the
// first of the blocks whose sizes are given, or for all of them. It fails if a delta is malformed,
// and also if a value is not finite or has a nonzero magnitude below kLeastSent. The payload may be
// untrusted: nothing outside it is read.
Status FindDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                  std::vector<EncodedDelta>& found);
// The same for a payload that must have a delta for every block.
Status FindAllDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                     std::vector<EncodedDelta>& found);

// Reuses the memory of `delta`. Different deltas can be decoded at the same time.
void DecodeDelta(const EncodedDelta& encoded, Delta& delta);

// Returns a payload with the same deltas in the interleaved form. An empty payload stays empty.
StatusOr<std::string> Interleave(std::string_view payload, std::span<const uint32_t> sizes);

// Returns the most bytes that a sparse delta of `count` entries takes, whatever their positions.
size_t MaxSparseBytes(uint32_t size, uint32_t count);
// Returns the most bytes that a block's delta takes under `rule`.
size_t MaxBlockBytes(uint32_t size, const Rule& rule);

}  // namespace weir
