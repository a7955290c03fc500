#pragma once

#include <optional>

#include "common/protocol/messages.h"

namespace weir {

// Counts the bytes of messages, with gRPC's five-byte prefix and without HTTP/2's or TCP's.
struct Traffic {
  int64_t sent = 0;
  int64_t received = 0;
};

// Carries messages over links, in order on each. A link that closes, fails, falls silent or cannot
// be opened in time yields one Lost, which is its last message.
class Transport {
 public:
  virtual ~Transport() = default;

  // Never blocks. A Hello opens a new link to a shard, an End closes a link once it is written, and
  // a Lost cuts one. A message without a link is dropped.
  virtual void Send(Envelope envelope) = 0;

  // Returns the next message, or nothing if none comes within `seconds`.
  virtual std::optional<Envelope> Receive(double seconds) = 0;

  virtual Traffic traffic() = 0;

  // The total time that its own threads have spent encoding and decoding deltas.
  virtual double coding_seconds() { return 0; }
};

}  // namespace weir
