#include "server/core/pacer.h"

#include <algorithm>

namespace weir {

Pacer::Pacer(const ConsistencySpec& consistency, size_t workers)
    : consistency_(consistency), workers_(workers), folded_(workers), acked_(workers) {}

StatusOr<bool> Pacer::Accept(size_t slot, const Push& push) {
  Worker& worker = workers_[slot];
  const int64_t expected = folded_[slot] + std::ssize(worker.unfolded) + 1;
  if (push.step < expected) return false;
  if (push.step > expected || worker.idle || push.step - acked_[slot] > consistency_.window()) {
    return Failed("it pushed step {} out of turn", push.step);
  }
  worker.unfolded.push_back(push);
  return true;
}

void Pacer::MarkApplied(size_t slot, uint64_t number) {
  workers_[slot].applied = std::min(number, this->number());
  const uint64_t by_all = std::ranges::min_element(workers_, {}, &Worker::applied)->applied;
  for (; forgotten_ < by_all; ++forgotten_) {
    backlog_bytes_ -= backlog_.front();
    backlog_.pop_front();
  }
}

std::optional<Pacer::Turn> Pacer::NextToFold() {
  for (size_t slot = 0; slot < workers_.size(); ++slot) {
    std::deque<Push>& unfolded = workers_[slot].unfolded;
    if (unfolded.empty()) {
      const bool awaited = active(slot) && folded_[slot] == acked_[slot];
      if (awaited && consistency_.mode == Mode::kSync) break;
      continue;
    }
    Turn turn{slot, std::move(unfolded.front())};
    unfolded.pop_front();
    ++folded_[slot];
    ++pending_;
    return turn;
  }
  return std::nullopt;
}

size_t Pacer::ActiveCount() const {
  size_t count = 0;
  for (size_t slot = 0; slot < workers_.size(); ++slot) count += active(slot) ? 1 : 0;
  return count;
}

int64_t Pacer::Clock() const {
  int64_t clock = std::ranges::max(folded_);
  for (size_t slot = 0; slot < workers_.size(); ++slot) {
    if (active(slot)) clock = std::min(clock, folded_[slot]);
  }
  return clock;
}

bool Pacer::UpdateDue() const {
  if (frozen_) return false;
  if (ActiveCount() == 0) return true;
  if (backlog_bytes_ >= kMaxBacklogBytes) return false;
  if (pending_ >= workers_.size()) return true;
  // Sooner only if some worker waits, and would go on after this update.
  const int64_t clock = Clock();
  for (size_t slot = 0; slot < workers_.size(); ++slot) {
    const int64_t next = folded_[slot] + 1;
    const bool waits =
        next - acked_[slot] > consistency_.window() || !consistency_.Allows(next, published_clock_);
    if (active(slot) && waits && consistency_.Allows(next, clock)) return true;
  }
  return false;
}

void Pacer::Publish(Update& update) {
  backlog_.push_back(BacklogBytes(update.payload));
  backlog_bytes_ += backlog_.back();
  update.version.number = number();
  update.acks = EncodeAcks(acked_, folded_);
  update.clock = published_clock_ = Clock();
  update.final = frozen_ = ActiveCount() == 0;
  acked_ = folded_;
  pending_ = 0;
}

std::vector<size_t> Pacer::Laggards() const {
  const int64_t clock = Clock();
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < workers_.size(); ++slot) {
    const Worker& worker = workers_[slot];
    const bool behind = consistency_.mode == Mode::kAsync || folded_[slot] == clock;
    if (backlog_bytes_ >= kMaxBacklogBytes ? worker.applied == forgotten_
                                           : !worker.idle && worker.unfolded.empty() && behind) {
      slots.push_back(slot);
    }
  }
  return slots;
}

}  // namespace weir
