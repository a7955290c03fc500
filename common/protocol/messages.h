// Every message of the protocol as a plain value, and how peers are addressed.
// docs/protocol.md gives the rules, and proto/weir.proto the form on the wire.
#pragma once

#include <variant>
#include <vector>

#include "common/protocol/session_messages.h"
#include "common/protocol/training_messages.h"

namespace weir {

using Message =
    std::variant<Hello, RunInfo, Membership, SubscribeReply, Replay, JoinRequest, ShardState, Push,
                 Update, Applied, Fetch, FetchLog, BlockData, Evaluation, Report, Wait, End,
                 BatchRequest, BatchGrant, Replacement, Piece, LinkTest, LinkTiming, Lost>;

// Names the other end of a link. On a link that this process opened, it is the number of the shard
// that was called. Links that others opened count up from kFirstCaller. Within the process of
// shard 0, the coordinator and the shard are both 0 to each other.
using PeerId = uint64_t;
inline constexpr PeerId kCoordinator = 0;
inline constexpr PeerId kFirstCaller = 1000;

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
