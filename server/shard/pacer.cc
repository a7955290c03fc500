#include "server/shard/pacer.h"

#include <algorithm>

namespace weir {

void Pacer::Follow(const std::vector<Seat>& seats) {
  std::vector<Place> places;
  std::map<uint64_t, size_t> slots;
  for (const Seat& seat : seats) {
    const Place* old = Find(seat.worker);
    slots[seat.worker] = places.size();
    places.push_back(
        old != nullptr && old->seat == seat ? *old : Place{seat, seat.first - 1, seat.first - 1});
  }
  places_ = std::move(places);
  slots_ = std::move(slots);
  clock_ = Least(&Place::acked);
}

const Pacer::Place* Pacer::Find(uint64_t worker) const {
  const auto found = slots_.find(worker);
  return found == slots_.end() ? nullptr : &places_[found->second];
}

int64_t Pacer::Least(int64_t Place::*step) const {
  return places_.empty() ? 0 : *std::ranges::min_element(places_, {}, step).*step;
}

StatusOr<bool> Pacer::Accept(uint64_t worker, const Push& push) {
  if (!seated(worker)) return false;
  Place& place = places_[slots_[worker]];
  const int64_t expected = place.folded + std::ssize(place.unfolded) + 1;
  if (push.ticket != place.seat.ticket || push.step < expected) return false;
  if (push.step > expected || push.step - place.acked > consistency_.window()) {
    return Failed("it pushed step {} out of turn", push.step);
  }
  place.unfolded.push_back(push);
  return true;
}

std::optional<Pacer::Turn> Pacer::NextToFold() {
  for (Place& place : places_) {
    if (place.unfolded.empty()) {
      if (consistency_.mode == Mode::kSync && place.folded == clock_) break;
      continue;
    }
    Turn turn{place.seat.worker, std::move(place.unfolded.front())};
    place.unfolded.pop_front();
    ++place.folded;
    ++pending_;
    return turn;
  }
  return std::nullopt;
}

bool Pacer::UpdateDue() const {
  if (places_.empty()) return pending_ > 0;
  if (consistency_.mode != Mode::kSync && pending_ >= places_.size()) return true;
  // Otherwise only if some worker waits, and would go on after this update.
  const int64_t clock = Least(&Place::folded);
  return std::ranges::any_of(places_, [&](const Place& place) {
    const int64_t next = place.folded + 1;
    const bool waits =
        next - place.acked > consistency_.window() || !consistency_.Allows(next, clock_);
    return waits && consistency_.Allows(next, clock);
  });
}

void Pacer::Publish() {
  for (Place& place : places_) place.acked = place.folded;
  clock_ = Least(&Place::acked);
  pending_ = 0;
}

void Pacer::Address(uint64_t worker, Update& update) const {
  const Place* place = Find(worker);
  update.ticket = place != nullptr ? place->seat.ticket : 0;
  update.acked = place != nullptr ? place->acked : 0;
  update.clock = clock_;
}

}  // namespace weir
