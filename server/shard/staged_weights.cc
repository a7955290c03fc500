#include "server/shard/staged_weights.h"

#include <algorithm>
#include <utility>

namespace weir {

void StagedWeights::Advance(PeerId peer) {
  // Requests on an earlier link are not answered.
  if (std::exchange(peer_, peer) != peer) asked_ = blocks_.size();
  for (; asked_ < std::min(blocks_.size() + window_.size(), ids_.size()); ++asked_)
    outbox_.Send(peer, Fetch{.block = ids_[asked_], .tag = order_.id, .offered = true});
}

bool StagedWeights::OnBlockData(const BlockData& data) {
  if (complete() || data.tag != order_.id || data.block != ids_[blocks_.size()]) return false;
  window_.NoteAnswer(data.payload);
  blocks_.push_back(data);
  return true;
}

}  // namespace weir
