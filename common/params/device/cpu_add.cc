#include "common/params/device/cpu_add.h"

#include <array>
#include <utility>

#include "common/params/device/candidate_set.h"
#include "common/params/device/cpu_passes.h"

namespace weir {
namespace {

// Nearly every entry is on a different cache line, and the hardware prefetcher cannot predict
// which, so this loop prefetches them. It calls `note` with each position, old value and new value.
template <typename Note>
void AddEntries(std::span<const uint32_t> entries, float magnitude, float* target, Note note) {
  constexpr size_t kAhead = 48;
  const std::array signed_magnitude = {magnitude, -magnitude};
  const auto add = [&](uint32_t entry) {
    const float before = target[entry / 2];
    note(entry / 2, before, target[entry / 2] = before + signed_magnitude[entry % 2]);
  };
  for (const uint32_t entry : entries.first(std::min(kAhead, entries.size())))
    __builtin_prefetch(target + entry / 2, 1);
  size_t i = 0;
  for (; i + kAhead < entries.size(); ++i) {
    __builtin_prefetch(target + entries[i + kAhead] / 2, 1);
    add(entries[i]);
  }
  for (; i < entries.size(); ++i) add(entries[i]);
}

}  // namespace

void Add(const Addition& addition) {
  const auto& [target, delta, sign, candidate_set] = addition;
  if (!delta->values.empty()) {
    if (candidate_set != nullptr) candidate_set->Forget();
    return AddValues(delta->values, sign, target);
  }
  if (candidate_set == nullptr || !candidate_set->valid())
    return AddEntries(delta->entries, sign * delta->magnitude, target, [](auto...) {});
  double rise = 0;
  AddEntries(delta->entries, sign * delta->magnitude, target,
             [&rise, marks = addition.candidate_set](uint32_t position, float before, float after) {
               marks->Mark(position, after);
               rise += after * after - before * before;
             });
  candidate_set->squares += rise;
}

// The sum reads several parts of the block at once, which is the fastest way through memory.
void ReadIntoCache(std::span<const float> values) { SumSquares(values); }

void AddToCached(const Delta& delta, float* target) {
  if (!delta.values.empty()) return AddValues(delta.values, 1, target);
  const std::array signed_magnitude = {delta.magnitude, -delta.magnitude};
#pragma GCC unroll 4
  for (const uint32_t entry : delta.entries) target[entry / 2] += signed_magnitude[entry % 2];
}

void ShrinkResidual(const BlockArrays& block, float kept) {
  if (block.candidate_set != nullptr) block.candidate_set->Forget();
  const std::span<const float> residual(block.residual, block.size);
  if (block.local_weights != nullptr) AddValues(residual, kept - 1, block.local_weights);
  AddValues(residual, kept - 1, block.residual);
}

}  // namespace weir
