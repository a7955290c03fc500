#pragma once

#include <vector>

#include "common/protocol/fetch_window.h"
#include "common/protocol/outbox.h"

namespace weir {

// Fetches a shard's part of the weights that a worker has offered, and holds them apart from the
// shard's own. The shard's weights are therefore unharmed if the worker is lost halfway.
class StagedWeights {
 public:
  // `ids` are the shard's blocks. `outbox` must outlive this object.
  StagedWeights(const Replacement& order, std::vector<size_t> ids, Outbox& outbox)
      : order_(order), ids_(std::move(ids)), outbox_(outbox) {}

  uint64_t id() const { return order_.id; }
  uint64_t worker() const { return order_.worker; }

  // Asks for more blocks. `peer` is the worker's present link.
  void Advance(PeerId peer);
  void Tick(double now) { window_.Tick(now); }
  // Returns whether the data is the next that was asked for.
  bool OnBlockData(const BlockData& data);

  bool complete() const { return blocks_.size() == ids_.size(); }
  // A block without a payload is not part of the offer.
  std::vector<BlockData> TakeBlocks() { return std::move(blocks_); }

 private:
  Replacement order_;
  std::vector<size_t> ids_;
  Outbox& outbox_;
  PeerId peer_ = 0;
  FetchWindow window_;
  size_t asked_ = 0;
  std::vector<BlockData> blocks_;
};

}  // namespace weir
