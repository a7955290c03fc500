// Simulated time, and simulated links that behave as Transport promises.
#pragma once

#include <array>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <set>

#include "common/protocol/messages.h"

namespace weir::sim {

struct Link;

// A process, as the network sees it.
struct Host {
  bool alive = true;
  bool frozen = false;
  bool cut_off = false;
  double bytes_per_second = HUGE_VAL;  // of its link, in each direction
  double delay = 0;                    // in each direction of the links that it opens
  std::optional<int> relay;            // which it calls in place of every shard
  std::array<double, 2> busy_until{};  // sending, receiving
  std::deque<Envelope> inbox;
  std::map<PeerId, std::shared_ptr<Link>> links;
  PeerId next_caller = kFirstCaller;
  std::function<void()> wake;
};

class Network {
 public:
  Network(uint64_t seed, double silence_seconds)
      : random(seed), silence_seconds_(silence_seconds) {}

  double now() const { return now_; }
  void At(double time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  void RunNextEvent();
  double Uniform(double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  }

  void Send(Host& from, Envelope envelope);
  // Opens links, moves what a partition held back, and cuts silent links.
  void Tick(double seconds);

  enum class Exit : uint8_t { kOrderly, kKilled, kVanished };
  void Close(Host& host, Exit how);

  std::mt19937_64 random;
  int silent_links = 0;  // the number of links that were cut because nothing arrived
  double most_delay = 0.01;
  std::map<PeerId, Host*> addresses;  // by shard
  std::map<int, Host*> relays;

 private:
  void Connect(const std::shared_ptr<Link>& link);
  void Post(const std::shared_ptr<Link>& link, int from, Message message);
  void Deliver(const std::shared_ptr<Link>& link, int from) const;
  void Cut(const std::shared_ptr<Link>& link, int end, const std::string& reason, Exit how);

  double silence_seconds_;
  double now_ = 0;
  std::multimap<double, std::function<void()>> events_;
  std::vector<std::shared_ptr<Link>> links_;
};

}  // namespace weir::sim
