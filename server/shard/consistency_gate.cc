#include "server/shard/consistency_gate.h"

#include <algorithm>

namespace weir {

void ConsistencyGate::SetParticipants(const std::vector<Participant>& participants) {
  std::vector<SlotState> states;
  std::map<uint64_t, size_t> slot_of;
  for (const Participant& participant : participants) {
    const auto old = slot_of_.find(participant.worker);
    slot_of[participant.worker] = states.size();
    if (old != slot_of_.end() && slot_states_[old->second].participant == participant) {
      states.push_back(std::exchange(slot_states_[old->second], {}));
    } else {
      states.push_back({participant, consistency_, participant.first - 1, participant.first - 1});
    }
  }
  for (SlotState& gone : slot_states_) {
    for (QueuedPush& queued : gone.queued) {
      if (queued.deltas.summed) kept_sums_.push_back(std::move(queued));
    }
  }
  slot_states_ = std::move(states);
  slot_of_ = std::move(slot_of);
  clock_ = Least(&SlotState::acked);
}

const ConsistencyGate::SlotState* ConsistencyGate::Find(uint64_t worker) const {
  const auto found = slot_of_.find(worker);
  return found == slot_of_.end() ? nullptr : &slot_states_[found->second];
}

bool ConsistencyGate::participating(uint64_t worker, uint64_t incarnation) const {
  const SlotState* slot = Find(worker);
  return slot != nullptr && slot->participant.incarnation == incarnation;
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
  if (step > expected || step - slot.acked > slot.rules.window())
    return Failed("it pushed step {} out of turn", step);
  return &slot.arriving;
}

void ConsistencyGate::Accept(uint64_t worker, const Push& push) {
  SlotState& slot = slot_states_[slot_of_.at(worker)];
  if (push.window != 0) slot.rules = consistency_.WithWindow(push.window);
  slot.arriving.complete = true;
  slot.queued.push_back({worker, push, std::exchange(slot.arriving, {})});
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

std::vector<ConsistencyGate::QueuedPush> ConsistencyGate::TakeReady(bool in_any_order) {
  std::vector<QueuedPush> ready = std::exchange(kept_sums_, {});
  for (SlotState& slot : slot_states_) {
    slot.aggregated += std::ssize(slot.queued);
    std::ranges::move(slot.queued, std::back_inserter(ready));
    slot.queued.clear();
    if (consistency_.mode == Mode::kSync && slot.aggregated == clock_ && !in_any_order) break;
  }
  pending_ += ready.size();
  return ready;
}

bool ConsistencyGate::UpdateDue() const {
  if (slot_states_.empty()) return pending_ > 0;
  if (consistency_.mode != Mode::kSync && pending_ >= slot_states_.size()) return true;
  // Otherwise an update is due only if it lets a waiting worker take its next step.
  const int64_t clock = Least(&SlotState::aggregated);
  return std::ranges::any_of(slot_states_, [&](const SlotState& slot) {
    const int64_t next = slot.aggregated + 1;
    const bool waits = next - slot.acked > slot.rules.window() || !slot.rules.Allows(next, clock_);
    return waits && slot.rules.Allows(next, clock);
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
