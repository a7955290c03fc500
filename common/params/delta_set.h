// The deltas of many blocks, and their form as a payload.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/params/codec/codec.h"
#include "common/params/device/device.h"

namespace weir {

// Consecutive blocks of one shard, in the order of their ids.
struct BlockRange {
  std::span<const size_t> places;  // each block's index in a store's tables and in its DeltaSets
  std::span<const uint32_t> sizes;

  size_t size() const { return places.size(); }
  BlockRange First(size_t count) const { return {places.first(count), sizes.first(count)}; }
  BlockRange After(size_t count) const { return {places.subspan(count), sizes.subspan(count)}; }
  // The number of these blocks that pieces can cover once the deltas before `place` are known. The
  // last block is always left for the push.
  size_t EndOfPiece(size_t place) const {
    if (places.empty()) return 0;
    return std::lower_bound(places.begin(), places.end() - 1, place) - places.begin();
  }
};

// One delta for each block of a store, in the order of the store's tables. It is a plain value on
// the host, so different sets can be encoded, decoded and applied independently.
using DeltaSet = std::vector<Delta>;

// Hands out sets, and takes each back when its last owner lets go, on any thread. A set's memory is
// thereby reused, so steps allocate nothing. The pool may be destroyed before its sets.
class DeltaSetPool {
 public:
  DeltaSetPool();
  // The set still has the deltas from its last use.
  std::shared_ptr<DeltaSet> Take();

 private:
  struct Spare;
  std::shared_ptr<Spare> spare_;
};

// Encode and Decode use the host threads of `device` if one is given and the work is long enough.

// Returns the payload that holds the set's deltas for these blocks.
std::string Encode(std::span<const Delta> set, BlockRange blocks,
                   SparseForm form = SparseForm::kSplit, Device* device = nullptr);

// Puts the payload's deltas for these blocks into the set, and leaves its other deltas alone. An
// empty payload means that no block changes. Fails for a payload that is malformed.
Status Decode(std::string_view payload, BlockRange blocks, DeltaSet& set, Device* device = nullptr);
// Decodes the result of FindDeltas into the first elements of `memory`, and returns those.
std::span<const Delta> DecodeInOrder(std::span<const EncodedDelta> encoded,
                                     std::vector<Delta>& memory, Device* device = nullptr);

}  // namespace weir
