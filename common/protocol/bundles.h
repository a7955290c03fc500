// Packs the messages of a relay's many links onto its one link to a shard, and unpacks them.
#pragma once

#include <set>
#include <vector>

#include "common/protocol/messages.h"

namespace weir {

// The link of a relay's own subscription. Its workers' links have the relay's PeerIds for them.
inline constexpr uint64_t kOwnLink = 0;

// One direction of a relay's link. A payload or a membership that goes to many links travels once.
// Each link's messages keep their order.
class BundleWriter {
 public:
  void Add(uint64_t link, Message message);
  // Returns the bundles to send, in order.
  std::vector<Bundle> Take();

 private:
  void Close();

  std::vector<Bundle> closed_;
  // A LinkTest times the payload that follows it, so it goes in a bundle ahead of the open one.
  Bundle tests_;
  Bundle open_;
  std::set<uint64_t> open_links_;
  bool open_has_payload_ = false;
  Payload last_payload_;
};

class BundleReader {
 public:
  // Returns each message with its payload, once for each of its links. The `peer` is the link.
  std::vector<Envelope> Unpack(const Bundle& bundle);

 private:
  Payload last_payload_;
};

}  // namespace weir
