#pragma once

#include <vector>

#include "common/params/codec/codec.h"
#include "common/protocol/payload.h"

namespace weir {

// The deltas of one push that have reached a shard, checked and still encoded.
struct PushDeltas {
  std::vector<Payload> payloads;      // which hold the bytes of `encoded`
  std::vector<EncodedDelta> encoded;  // for the shard's first blocks; none for an empty push
  bool complete = false;              // no more will come
  size_t added = 0;                   // the first blocks to which the shard has added them
  float ratio = 0;                    // as in Push
  int64_t job_step = 0;               // as in Push
  bool summed = false;                // they are a relay's sum of several pushes
};

}  // namespace weir
