#include "server/shard/consistency_gate.h"

#include <algorithm>

namespace weir {

void ConsistencyGate::Follow(const std::vector<Participant>& participants) {
  std::vector<Place> places;
  std::map<uint64_t, size_t> slots;
  for (const Participant& participant : participants) {
    const Place* old = Find(participant.worker);
    slots[participant.worker] = places.size();
    places.push_back(old != nullptr && old->participant == participant
                         ? *old
                         : Place{participant, participant.first - 1, participant.first - 1});
  }
  places_ = std::move(places);
  slots_ = std::move(slots);
  clock_ = Least(&Place::acked);
}

const ConsistencyGate::Place* ConsistencyGate::Find(uint64_t worker) const {
  const auto found = slots_.find(worker);
  return found == slots_.end() ? nullptr : &places_[found->second];
}

int64_t ConsistencyGate::Least(int64_t Place::*step) const {
  return places_.empty() ? 0 : *std::ranges::min_element(places_, {}, step).*step;
}

StatusOr<bool> ConsistencyGate::Accept(uint64_t worker, const Push& push) {
  if (!participating(worker)) return false;
  Place& place = places_[slots_[worker]];
  const int64_t expected = place.aggregated + std::ssize(place.queued) + 1;
  if (push.incarnation != place.participant.incarnation || push.step < expected) return false;
  if (push.step > expected || push.step - place.acked > consistency_.window()) {
    return Failed("it pushed step {} out of turn", push.step);
  }
  place.queued.push_back(push);
  return true;
}

std::optional<ConsistencyGate::Turn> ConsistencyGate::NextToAggregate() {
  for (Place& place : places_) {
    if (place.queued.empty()) {
      if (consistency_.mode == Mode::kSync && place.aggregated == clock_) break;
      continue;
    }
    Turn turn{place.participant.worker, std::move(place.queued.front())};
    place.queued.pop_front();
    ++place.aggregated;
    ++pending_;
    return turn;
  }
  return std::nullopt;
}

bool ConsistencyGate::UpdateDue() const {
  if (places_.empty()) return pending_ > 0;
  if (consistency_.mode != Mode::kSync && pending_ >= places_.size()) return true;
  // Otherwise only if some worker waits, and would go on after this update.
  const int64_t clock = Least(&Place::aggregated);
  return std::ranges::any_of(places_, [&](const Place& place) {
    const int64_t next = place.aggregated + 1;
    const bool waits =
        next - place.acked > consistency_.window() || !consistency_.Allows(next, clock_);
    return waits && consistency_.Allows(next, clock);
  });
}

void ConsistencyGate::Publish() {
  for (Place& place : places_) place.acked = place.aggregated;
  clock_ = Least(&Place::acked);
  pending_ = 0;
}

void ConsistencyGate::Address(uint64_t worker, Update& update) const {
  const Place* place = Find(worker);
  update.incarnation = place != nullptr ? place->participant.incarnation : 0;
  update.acked = place != nullptr ? place->acked : 0;
  update.clock = clock_;
}

}  // namespace weir
