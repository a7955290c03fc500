#pragma once

#include <vector>

#include "common/params/block_store.h"
#include "common/protocol/payload.h"

namespace weir {

// A copy on the host of the tensors that a script offers as the job's final weights. The tensors
// themselves cannot serve, because updates change them while the script waits for the job's end.
class OfferedWeights {
 public:
  // Copies the local weights of the tensors that are marked in `tensors`.
  void Copy(BlockStore& store, const std::vector<bool>& tensors) {
    for (size_t id = 0; id < store.blocks().size(); ++id) {
      const bool offered = tensors.at(store.blocks()[id].tensor);
      blocks_.push_back(offered ? MakePayload(store.Read(id, ArrayKind::kLocalWeights)) : nullptr);
    }
  }

  // Null for a block that is not offered.
  Payload block(size_t id) const { return id < blocks_.size() ? blocks_[id] : nullptr; }

  // Whether the store's weights are the offered ones.
  bool AreIn(BlockStore& store) const {
    for (size_t id = 0; id < blocks_.size(); ++id) {
      if (blocks_[id] && store.Checksum(id) != ChecksumOf(*blocks_[id])) return false;
    }
    return true;
  }

 private:
  std::vector<Payload> blocks_;
};

}  // namespace weir
