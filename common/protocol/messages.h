// Every message of the protocol as a plain value, and how peers are addressed.
// docs/protocol.md gives the rules, and proto/weir.proto the form on the wire.
#pragma once

#include <variant>
#include <vector>

#include "common/protocol/session_messages.h"
#include "common/protocol/training_messages.h"

namespace weir {

struct BundlePart;

// Messages between a shard and the workers behind a relay, which share the relay's one link to that
// shard. bundles.h packs and unpacks them.
struct Bundle {
  std::vector<BundlePart> parts;
  // The parts are pushes without payloads, and `payload` stands for the sum of their deltas.
  bool summed = false;
  Payload payload;
};

using Message =
    std::variant<Hello, RunInfo, Membership, SubscribeReply, Replay, JoinRequest, ShardState, Push,
                 Update, Applied, Fetch, FetchLog, BlockData, Evaluation, Report, Wait, End,
                 BatchRequest, BatchGrant, Replacement, Piece, LinkTest, LinkTiming, RowRequest,
                 RowReply, RowGradients, RowFetch, RowData, CopyState, Bundle, Lost>;

// One message, for or from each of these links of a relay. It is never a Bundle.
struct BundlePart {
  std::vector<uint64_t> links;
  Message message;           // without its payload
  bool has_payload = false;  // its payload is the last one that a Bundle on this link has carried
};

// Returns the message's payload member, or null for a type of message that has none.
Payload* PayloadOf(Message& message);

// Whether no message can follow this one on its link.
inline bool EndsLink(const Message& message) {
  return std::holds_alternative<End>(message) || std::holds_alternative<Lost>(message);
}

// Names the other end of a link. On a link that this process opened, it is the number of the shard
// that was called. Links that others opened count up from kFirstCaller. Within the process of
// shard 0, the coordinator and the shard are both 0 to each other.
using PeerId = uint64_t;
inline constexpr PeerId kCoordinator = 0;
inline constexpr PeerId kFirstCaller = 1000;
// A shard's link to the holder of its rows' copy is this number plus the holder's, because it may
// have another link to the same shard.
inline constexpr PeerId kFirstCopyLink = 500;
inline size_t ShardCalledBy(PeerId link) { return link % kFirstCopyLink; }

// A message and the peer that it comes from or goes to.
struct Envelope {
  PeerId peer = 0;
  Message message;
  double arrived = 0;  // when its last byte reached this process
};

// What a running job tells `weir export`.
struct Description {
  uint64_t run_id = 0;
  Manifest manifest;
  std::vector<Address> servers;
  int shard = 0;
};

}  // namespace weir
