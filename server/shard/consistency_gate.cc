#include "server/shard/consistency_gate.h"

#include <algorithm>

namespace weir {

void ConsistencyGate::SetParticipants(const std::vector<Participant>& participants) {
  std::vector<SlotState> states;
  std::map<uint64_t, size_t> slot_of;
  for (const Participant& participant : participants) {
    const SlotState* old = Find(participant.worker);
    slot_of[participant.worker] = states.size();
    states.push_back(old != nullptr && old->participant == participant
                         ? *old
                         : SlotState{participant, participant.first - 1, participant.first - 1});
  }
  slot_states_ = std::move(states);
  slot_of_ = std::move(slot_of);
  clock_ = Least(&SlotState::acked);
}

const ConsistencyGate::SlotState* ConsistencyGate::Find(uint64_t worker) const {
  const auto found = slot_of_.find(worker);
  return found == slot_of_.end() ? nullptr : &slot_states_[found->second];
}

int64_t ConsistencyGate::Least(int64_t SlotState::*step) const {
  return slot_states_.empty() ? 0 : *std::ranges::min_element(slot_states_, {}, step).*step;
}

StatusOr<PushDeltas*> ConsistencyGate::Arriving(uint64_t worker, uint64_t incarnation,
                                                int64_t step) {
  if (!participating(worker)) return nullptr;
  SlotState& slot = slot_states_[slot_of_[worker]];
  const int64_t expected = slot.aggregated + std::ssize(slot.queued) + 1;
  if (incarnation != slot.participant.incarnation || step < expected) return nullptr;
  if (step > expected || step - slot.acked > consistency_.window())
    return Failed("it pushed step {} out of turn", step);
  return &slot.arriving;
}

void ConsistencyGate::Accept(uint64_t worker, const Push& push) {
  SlotState& slot = slot_states_[slot_of_.at(worker)];
  slot.arriving.complete = true;
  slot.queued.push_back({push, std::exchange(slot.arriving, {})});
}

std::vector<PushDeltas*> ConsistencyGate::ArrivedBeyond(size_t blocks) {
  if (consistency_.mode != Mode::kSync) return {};
  std::vector<PushDeltas*> round;
  for (SlotState& slot : slot_states_) {
    if (slot.aggregated != clock_) continue;
    PushDeltas& deltas = slot.queued.empty() ? slot.arriving : slot.queued.front().deltas;
    if (!deltas.complete && deltas.encoded.size() <= blocks) return {};
    round.push_back(&deltas);
  }
  return round;
}

bool ConsistencyGate::AnyUnacknowledged() const {
  return std::ranges::any_of(slot_states_, [](const SlotState& slot) {
    return slot.aggregated > slot.acked || !slot.queued.empty() || !slot.arriving.encoded.empty();
  });
}

std::optional<ConsistencyGate::QueuedPush> ConsistencyGate::NextToAggregate() {
  for (SlotState& slot : slot_states_) {
    if (slot.queued.empty()) {
      if (consistency_.mode == Mode::kSync && slot.aggregated == clock_) break;
      continue;
    }
    QueuedPush next = std::move(slot.queued.front());
    slot.queued.pop_front();
    ++slot.aggregated;
    ++pending_;
    return next;
  }
  return std::nullopt;
}

bool ConsistencyGate::UpdateDue() const {
  if (slot_states_.empty()) return pending_ > 0;
  if (consistency_.mode != Mode::kSync && pending_ >= slot_states_.size()) return true;
  // Otherwise an update is due only if it lets a waiting worker take its next step.
  const int64_t clock = Least(&SlotState::aggregated);
  return std::ranges::any_of(slot_states_, [&](const SlotState& slot) {
    const int64_t next = slot.aggregated + 1;
    const bool waits =
        next - slot.acked > consistency_.window() || !consistency_.Allows(next, clock_);
    return waits && consistency_.Allows(next, clock);
  });
}

void ConsistencyGate::AcknowledgeAll() {
  for (SlotState& slot : slot_states_) slot.acked = slot.aggregated;
  clock_ = Least(&SlotState::acked);
  pending_ = 0;
}

void ConsistencyGate::Address(uint64_t worker, Update& update) const {
  const SlotState* slot = Find(worker);
  update.incarnation = slot != nullptr ? slot->participant.incarnation : 0;
  update.acked = slot != nullptr ? slot->acked : 0;
  update.clock = clock_;
}

}  // namespace weir
