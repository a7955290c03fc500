#include "server/node/relayed_links.h"

namespace weir {

std::vector<PeerId> RelayedLinks::Close(PeerId relay) {
  std::vector<PeerId> peers;
  for (const auto& [link, peer] : relays_.at(relay).peers) {
    routes_.erase(peer);
    peers.push_back(peer);
  }
  relays_.erase(relay);
  return peers;
}

std::vector<PeerId> RelayedLinks::relays() const {
  std::vector<PeerId> peers;
  peers.reserve(relays_.size());
  for (const auto& [peer, relay] : relays_) peers.push_back(peer);
  return peers;
}

std::vector<Envelope> RelayedLinks::Unpack(PeerId relay, const Bundle& bundle) {
  Relay& own = relays_.at(relay);
  std::vector<Envelope> envelopes = own.reader.Unpack(bundle);
  for (auto& [peer, message, arrived] : envelopes) {
    const uint64_t link = peer;
    if (std::holds_alternative<Hello>(message) && own.peers.size() < kMostLinks &&
        own.peers.try_emplace(link, next_peer_).second)
      routes_[next_peer_++] = {relay, link};
    const auto found = own.peers.find(link);
    peer = found != own.peers.end() ? found->second : kClosed;
    if (peer == kClosed || !EndsLink(message)) continue;
    routes_.erase(peer);
    own.peers.erase(found);
  }
  return envelopes;
}

void RelayedLinks::Pack(std::vector<Envelope>& messages) {
  if (next_peer_ == kFirstRelayed) return;
  std::vector<Envelope> packed;
  const auto flush = [&](PeerId peer) {
    if (!IsRelay(peer)) return;
    for (Bundle& bundle : relays_.at(peer).writer.Take())
      packed.push_back({peer, std::move(bundle)});
  };
  for (auto& [peer, message, arrived] : messages) {
    if (IsRelayed(peer)) {
      const auto found = routes_.find(peer);
      if (found == routes_.end()) continue;
      const Route route = found->second;
      if (route.link != kOwnLink || !EndsLink(message)) {
        Relay& relay = relays_.at(route.relay);
        if (EndsLink(message)) {
          relay.peers.erase(route.link);
          routes_.erase(found);
        }
        relay.writer.Add(route.link, std::move(message));
        continue;
      }
      peer = route.relay;
    }
    flush(peer);
    packed.push_back({peer, std::move(message)});
  }
  for (const auto& [peer, relay] : relays_) flush(peer);
  messages = std::move(packed);
}

}  // namespace weir
