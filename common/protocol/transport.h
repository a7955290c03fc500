#pragma once

#include <optional>

#include "common/protocol/messages.h"

namespace weir {

// Bytes of messages, with gRPC's five-byte prefix but nothing of HTTP/2 or below.
struct Traffic {
  int64_t sent = 0;
  int64_t received = 0;
};

// Carries messages between a worker and the shards, in order for each peer. A peer that closes,
// fails or falls silent yields one Lost and nothing after it.
class Transport {
 public:
  virtual ~Transport() = default;

  // Never blocks. What is sent to a peer that has not been reached yet waits for it.
  virtual void Send(Envelope envelope) = 0;

  // The next message, or nothing after `seconds`.
  virtual std::optional<Envelope> Receive(double seconds) = 0;

  // Whether the peer has ever answered.
  virtual bool Reached(PeerId peer) = 0;

  virtual Traffic traffic() = 0;
};

}  // namespace weir
