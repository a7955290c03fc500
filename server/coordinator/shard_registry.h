#pragma once

#include <algorithm>
#include <vector>

#include "common/protocol/outbox.h"

namespace weir {

// The shards, as the coordinator knows them: at most one process for each.
class ShardRegistry {
 public:
  struct Place {
    std::optional<PeerId> peer;
    ShardState shard_state;
    uint64_t highest_term = 0;
  };

  // `job` must outlive the fleet.
  explicit ShardRegistry(const Job& job) : job_(job), places_(job.cluster.shards) {}

  // Returns whether the caller has the place. Of two processes, the older is told to go; one
  // without weights waits until the place is free.
  bool Admit(PeerId peer, const Hello& hello, uint64_t generation, Outbox& outbox);
  // Returns the shard that this peer was.
  std::optional<int> Remove(PeerId peer);
  std::optional<int> ShardOf(PeerId peer) const;

  void Record(int shard, const ShardState& shard_state);
  void LearnTerms(const std::vector<uint64_t>& terms);
  void BeginGeneration();

  const std::vector<Place>& places() const { return places_; }
  bool linked() const {
    return std::ranges::all_of(places_, [](const Place& place) { return place.peer.has_value(); });
  }
  bool serving() const {
    return std::ranges::all_of(places_,
                               [](const Place& place) { return place.shard_state.term != 0; });
  }
  std::vector<uint64_t> HighestTerms() const;

  // The shards without a link.
  std::vector<std::string> Missing() const;

 private:
  const Job& job_;
  std::vector<Place> places_;
};

}  // namespace weir
