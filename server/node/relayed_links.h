#pragma once

#include <map>

#include "common/protocol/bundles.h"

namespace weir {

// A shard's end of its relays' links. It gives each link behind a relay a PeerId of its own, so
// that the rest of the server treats that worker like one that called directly.
class RelayedLinks {
 public:
  // Stands for a link behind a relay that is not open.
  static constexpr PeerId kClosed = ~PeerId{0};
  static bool IsRelayed(PeerId peer) { return peer >= kFirstRelayed; }

  void Open(PeerId relay) { relays_[relay]; }
  // Returns the peers that were behind the relay.
  std::vector<PeerId> Close(PeerId relay);
  bool IsRelay(PeerId peer) const { return relays_.contains(peer); }
  std::vector<PeerId> relays() const;

  // Returns the bundle's messages with their peers. A Hello opens a link, and an End or a Lost
  // closes one.
  std::vector<Envelope> Unpack(PeerId relay, const Bundle& bundle);
  // Replaces the messages for relayed peers with bundles for their relays. An End or a Lost for a
  // relay's own subscription ends the relay's whole link.
  void Pack(std::vector<Envelope>& messages);

 private:
  static constexpr PeerId kFirstRelayed = PeerId{1} << 48;
  static constexpr size_t kMostLinks = 4096;  // for one relay

  struct Relay {
    std::map<uint64_t, PeerId> peers;  // by link
    BundleWriter writer;
    BundleReader reader;
  };
  struct Route {
    PeerId relay;
    uint64_t link;
  };

  std::map<PeerId, Relay> relays_;
  std::map<PeerId, Route> routes_;  // by relayed peer
  PeerId next_peer_ = kFirstRelayed;
};

}  // namespace weir
