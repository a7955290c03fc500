#include "server/coordinator/shard_registry.h"

#include "common/protocol/ending.h"

namespace weir {

bool ShardRegistry::Admit(PeerId peer, const Hello& hello, uint64_t generation, Outbox& outbox) {
  Place& place = places_[hello.shard];
  const End replaced = LeaveMessage(Replaced(hello.shard));
  const uint64_t term = hello.version.term;
  // One from an era before is as good as a new process, if the place is free.
  if (term != 0 && term < place.highest_term &&
      (place.peer || hello.version.generation >= generation)) {
    outbox.Send(peer, replaced);
    return false;
  }
  if (place.peer && term == 0) {
    outbox.Send(peer, End{End::Kind::kBusy,
                          fmt::format("the process that runs shard {} now to end", hello.shard),
                          Cause::kShardTaken});
    return false;
  }
  if (place.peer)
    outbox.Send(*place.peer, place.shard_state.term != 0
                                 ? replaced
                                 : End{End::Kind::kBusy, "another process of this shard to end"});
  place = {.peer = peer, .highest_term = std::max(place.highest_term, term)};
  return true;
}

std::optional<int> ShardRegistry::ShardOf(PeerId peer) const {
  const auto found = std::ranges::find(places_, std::optional(peer), &Place::peer);
  return found == places_.end() ? std::nullopt
                                : std::optional(static_cast<int>(found - places_.begin()));
}

std::optional<int> ShardRegistry::Remove(PeerId peer) {
  const std::optional<int> shard = ShardOf(peer);
  if (shard) places_[*shard] = {.highest_term = places_[*shard].highest_term};
  return shard;
}

void ShardRegistry::Record(int shard, const ShardState& shard_state) {
  places_[shard].shard_state = shard_state;
  if (shard_state.term != 0) places_[shard].highest_term = shard_state.term;
}

void ShardRegistry::LearnTerms(const std::vector<uint64_t>& terms) {
  for (size_t shard = 0; shard < std::min(terms.size(), places_.size()); ++shard) {
    Place& place = places_[shard];
    if (place.shard_state.term == 0)
      place.highest_term = std::max(place.highest_term, terms[shard]);
  }
}

void ShardRegistry::BeginGeneration() {
  for (Place& place : places_) place.shard_state = {};
}

std::vector<uint64_t> ShardRegistry::HighestTerms() const {
  std::vector<uint64_t> terms;
  terms.reserve(places_.size());
  for (const Place& place : places_) terms.push_back(place.highest_term);
  return terms;
}

std::vector<std::string> ShardRegistry::Missing() const {
  std::vector<std::string> missing;
  for (size_t shard = 0; shard < places_.size(); ++shard) {
    if (!places_[shard].peer) missing.push_back(job_.cluster.DescribeShard(shard));
  }
  return missing;
}

}  // namespace weir
