#include "tests/sim/network.h"

#include <array>

namespace weir::sim {

struct Link {
  struct Side {
    Host* host = nullptr;
    PeerId peer = 0;  // the id by which this side knows the other
    bool open = true;
    bool said_end = false;
    double silent = 0;
    std::deque<std::pair<double, Message>> sent;  // with the earliest time of arrival
  };
  std::array<Side, 2> sides;  // the caller's first

  bool passes() const {
    return sides[1].host != nullptr && !sides[0].host->cut_off && !sides[1].host->cut_off;
  }
};

void Network::RunNextEvent() {
  auto event = events_.extract(events_.begin());
  now_ = std::max(now_, event.key());
  event.mapped()();
}

void Network::Send(Host& from, Envelope envelope) {
  if (std::holds_alternative<Hello>(envelope.message)) {
    Require(!from.links.contains(envelope.peer), "a shard is called again only after Lost");
    const auto link = from.links[envelope.peer] = links_.emplace_back(std::make_shared<Link>());
    link->sides[0] = {&from, envelope.peer};
    Connect(link);
  }
  if (!from.links.contains(envelope.peer)) return;
  const std::shared_ptr<Link> link = from.links[envelope.peer];
  const int end = envelope.peer < kFirstCaller ? 0 : 1;
  if (const auto* lost = std::get_if<Lost>(&envelope.message))
    return Cut(link, end, lost->reason, Exit::kKilled);
  if (link->sides[end].said_end) return;
  link->sides[end].said_end = std::holds_alternative<End>(envelope.message);
  Post(link, end, std::move(envelope.message));
}

void Network::Connect(const std::shared_ptr<Link>& link) {
  const std::optional<int> relay = link->sides[0].host->relay;
  Host* server = relay ? relays[*relay] : addresses[ShardCalledBy(link->sides[0].peer)];
  if (server == nullptr || !server->alive || server->frozen || server->cut_off ||
      link->sides[0].host->cut_off)
    return;
  link->sides[1] = {server, server->next_caller++};
  server->links[link->sides[1].peer] = link;
}

void Network::Post(const std::shared_ptr<Link>& link, int from, Message message) {
  auto& sent = link->sides[from].sent;
  const auto bytes = static_cast<double>(std::visit(
      [](const auto& body) {
        if constexpr (requires { body.payload; }) return Bytes(body.payload).size();
        return size_t{0};
      },
      message));
  double carried = now_;
  for (const int direction : {0, 1}) {
    Host* host = link->sides[direction == 0 ? from : 1 - from].host;
    if (host == nullptr || std::isinf(host->bytes_per_second)) continue;
    double& busy_until = host->busy_until[direction];
    carried = busy_until = std::max(carried, busy_until) + bytes / host->bytes_per_second;
  }
  const double arrival = std::max(carried + link->sides[0].host->delay + Uniform(0, most_delay),
                                  sent.empty() ? 0 : sent.back().first);
  sent.emplace_back(arrival, std::move(message));
  At(arrival, [=, this] { Deliver(link, from); });
}

void Network::Deliver(const std::shared_ptr<Link>& link, int from) const {
  auto& sent = link->sides[from].sent;
  Link::Side& to = link->sides[1 - from];
  while (link->passes() && to.open && !sent.empty() && sent.front().first <= now_) {
    Message message = std::move(sent.front().second);
    sent.pop_front();
    if (std::holds_alternative<Lost>(message)) {
      to.open = false;
      to.host->links.erase(to.peer);
    }
    to.host->inbox.push_back({to.peer, std::move(message), now_});
    to.host->wake();
  }
}

// What had not left the machine is lost, unless the exit is orderly.
void Network::Cut(const std::shared_ptr<Link>& link, int end, const std::string& reason, Exit how) {
  Link::Side& side = link->sides[end];
  side.open = false;
  side.host->links.erase(side.peer);
  // What was queued on this link no longer occupies the line.
  for (const Link::Side& each : link->sides) {
    if (each.host != nullptr) each.host->busy_until = {};
  }
  side.host->inbox.push_back({side.peer, Lost{reason}});
  if (how != Exit::kOrderly) side.sent.resize(random() % (side.sent.size() + 1));
  if (how != Exit::kVanished) Post(link, end, Lost{"the connection closed"});
}

void Network::Close(Host& host, Exit how) {
  host.alive = false;
  while (!host.links.empty()) {
    const std::shared_ptr<Link> link = host.links.begin()->second;
    Cut(link, host.links.begin()->first < kFirstCaller ? 0 : 1, "", how);
  }
}

void Network::Tick(double seconds) {
  std::erase_if(links_, [](const auto& link) {
    return !link->sides[0].open && (link->sides[1].host == nullptr || !link->sides[1].open);
  });
  for (const std::shared_ptr<Link>& link : std::vector(links_)) {
    if (link->sides[1].host == nullptr && link->sides[0].open && !link->sides[0].host->frozen)
      Connect(link);
    for (const int end : {0, 1}) {
      Deliver(link, 1 - end);
      Link::Side& side = link->sides[end];
      const Link::Side& other = link->sides[1 - end];
      if (side.host == nullptr || !side.open || side.host->frozen) continue;
      side.silent = link->passes() && other.open && !other.host->frozen ? 0 : side.silent + seconds;
      if (side.silent <= silence_seconds_) continue;
      ++silent_links;
      Cut(link, end, "silent", Exit::kKilled);
    }
  }
}

}  // namespace weir::sim
