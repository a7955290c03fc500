#include "server/coordinator/dealer.h"

#include <algorithm>

namespace weir {

Dealer::Dealer(const Job& job, const Manifest& manifest, int64_t position)
    : plan_(job.training, manifest.samples, job.cluster.workers),
      consistency_(job.consistency),
      batch_size_(job.training.batch_size),
      pauses_(job.training.early_stopping.has_value()),
      evaluates_in_leases_(manifest.evaluates() && !pauses_),
      next_evaluation_(
          std::max<int64_t>((plan_.StepAt(position) + plan_.eval_every() - 1) / plan_.eval_every(),
                            1) *
          plan_.eval_every()),
      cursor_(position) {}

int64_t Dealer::limit() const {
  return pauses_ && next_evaluation_ < plan_.total_steps() ? plan_.PositionOf(next_evaluation_)
                                                           : plan_.total_samples();
}

void Dealer::PassLimit() {
  next_evaluation_ = (plan_.StepAt(cursor_) / plan_.eval_every() + 1) * plan_.eval_every();
}

void Dealer::Add(uint64_t worker, uint64_t ticket) {
  hands_.push_back({{worker, ticket, last_step_ + 1}, last_step_, last_step_});
}

void Dealer::Remove(uint64_t worker, int64_t done) {
  Hand* hand = HandOf(worker);
  if (hand == nullptr) return;
  Finish(*hand, std::min(done, hand->pushed));
  for (const Lease& lease : hand->leases) {
    if (lease.count > 0) returned_[lease.begin] = lease.count;
    outstanding_ -= lease.count;
  }
  hands_.erase(hands_.begin() + (hand - hands_.data()));
}

void Dealer::RemoveAll() {
  while (!hands_.empty()) Remove(hands_.back().seat.worker);
}

Dealer::Hand* Dealer::HandOf(uint64_t worker) {
  const auto found =
      std::ranges::find(hands_, worker, [](const Hand& hand) { return hand.seat.worker; });
  return found == hands_.end() ? nullptr : &*found;
}

const Seat* Dealer::Find(uint64_t worker) const {
  const Hand* hand = const_cast<Dealer*>(this)->HandOf(worker);
  return hand != nullptr ? &hand->seat : nullptr;
}

std::vector<Seat> Dealer::seats() const {
  std::vector<Seat> seats;
  seats.reserve(hands_.size());
  for (const Hand& hand : hands_) seats.push_back(hand.seat);
  return seats;
}

// A worker begins a step only when every shard has acknowledged the one a window before.
bool Dealer::Record(uint64_t worker, const Push& push) {
  Hand* hand = HandOf(worker);
  if (hand == nullptr || push.ticket != hand->seat.ticket || push.step != hand->pushed + 1 ||
      push.step > hand->dealt())
    return false;
  Finish(*hand, ++hand->pushed - consistency_.window());
  return true;
}

void Dealer::Finish(Hand& hand, int64_t done) {
  for (; hand.done < done; ++hand.done) {
    outstanding_ -= hand.leases.front().count;
    hand.leases.pop_front();
  }
}

bool Dealer::HasSamples() const { return !held_ && (cursor_ < limit() || !returned_.empty()); }

// When the samples run out, empty steps keep the clock moving and show which steps are done.
std::vector<Lease> Dealer::Deal(uint64_t worker, const Update& update) {
  Hand* hand = HandOf(worker);
  if (hand == nullptr || update.ticket != hand->seat.ticket) return {};
  const int64_t stock = consistency_.window() + 1;
  if (consistency_.mode == Mode::kSync) {
    while (last_step_ - update.clock < stock && (HasSamples() || !settled())) DealRound();
    return std::exchange(hand->unsent, {});
  }
  const auto needed = [&] {
    if (consistency_.mode == Mode::kSsp) return !settled();
    const auto recent =
        hand->leases.end() - std::min(consistency_.window(), std::ssize(hand->leases));
    return std::any_of(recent, hand->leases.end(),
                       [](const Lease& lease) { return lease.count > 0; });
  };
  while (hand->dealt() - update.acked < stock && (HasSamples() || needed())) {
    Lease lease = Take(EpochEnd());
    lease.share =
        static_cast<float>(lease.count) / static_cast<float>(batch_size_ * std::ssize(hands_));
    Give(*hand, lease);
  }
  return std::exchange(hand->unsent, {});
}

// A slot past the end of the epoch gets an empty lease.
void Dealer::DealRound() {
  const int64_t end = EpochEnd();
  std::vector<Lease> round(hands_.size());
  int64_t samples = 0;
  for (Lease& lease : round) samples += (lease = Take(end)).count;
  for (size_t slot = 0; slot < round.size(); ++slot) {
    round[slot].share =
        static_cast<float>(round[slot].count) / static_cast<float>(std::max<int64_t>(samples, 1));
    Give(hands_[slot], round[slot]);
  }
}

void Dealer::Give(Hand& hand, const Lease& lease) {
  hand.leases.push_back(lease);
  hand.unsent.push_back(lease);
  outstanding_ += lease.count;
  last_step_ = std::max(last_step_, hand.dealt());
}

int64_t Dealer::EpochEnd() const {
  return std::min((cursor_ / plan_.samples() + 1) * plan_.samples(), limit());
}

Lease Dealer::Take(int64_t end) {
  if (held_) return {};
  if (!returned_.empty()) {
    const auto again = returned_.extract(returned_.begin());
    return {.begin = again.key(), .count = again.mapped()};
  }
  if (cursor_ >= end) return {};
  Lease lease{.begin = cursor_, .count = std::min(batch_size_, end - cursor_)};
  lease.evaluate = evaluates_in_leases_ && plan_.StepAt(cursor_) >= next_evaluation_;
  if (lease.evaluate) PassLimit();
  cursor_ += lease.count;
  return lease;
}

std::vector<uint64_t> Dealer::Laggards() const {
  std::vector<uint64_t> workers;
  for (const Hand& hand : hands_) {
    const auto ahead_of = [&](const Hand& other) { return hand.pushed > other.pushed; };
    if (hand.pushed < hand.dealt() &&
        (consistency_.mode == Mode::kAsync || std::ranges::none_of(hands_, ahead_of)))
      workers.push_back(hand.seat.worker);
  }
  return workers;
}

int64_t Dealer::done_samples() const {
  int64_t done = cursor_ - outstanding_;
  for (const auto& [begin, count] : returned_) done -= count;
  return done;
}

int64_t Dealer::position() const {
  int64_t position = promised();
  for (const Hand& hand : hands_) {
    for (const Lease& lease : hand.leases)
      position = lease.count > 0 ? std::min(position, lease.begin) : position;
  }
  return position;
}

}  // namespace weir
