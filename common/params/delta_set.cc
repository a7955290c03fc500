#include "common/params/delta_set.h"

#include <algorithm>

#include "common/params/codec/codec.h"

namespace weir {

std::string Encode(const DeltaSet& set, const ShardBlocks& blocks) {
  const auto deltas = std::span(set.deltas).subspan(blocks.first, blocks.ids.size());
  // This estimate allows two bytes for each entry, which is enough below a ratio of 50,000.
  size_t expected = 0;
  for (const Delta& delta : deltas)
    expected += 16 + 2 * delta.entries.size() + (delta.bf16 ? 2 : 4) * delta.values.size();
  std::string payload;
  payload.reserve(expected);
  for (size_t i = 0; i < deltas.size(); ++i) AppendDelta(deltas[i], blocks.sizes[i], payload);
  return payload;
}

StatusOr<DeltaSet> Decode(std::string_view payload, const ShardBlocks& blocks, DeltaSet recycled) {
  std::vector<Delta>& deltas = recycled.deltas;
  deltas.resize(std::max(deltas.size(), blocks.first + blocks.ids.size()));
  WEIR_TRY(DecodeDeltas(payload, blocks.sizes,
                        std::span(deltas).subspan(blocks.first, blocks.ids.size())));
  return recycled;
}

}  // namespace weir
