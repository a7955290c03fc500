#include "common/params/delta_set.h"

#include <algorithm>
#include <mutex>

namespace weir {
namespace {

// Below this many entries, waking other threads takes more time than they save.
constexpr size_t kLeastThreadedCoding = size_t{1} << 17;

bool UsesThreads(const Device* device, size_t entries) {
  return device != nullptr && device->threads() > 1 && entries >= kLeastThreadedCoding;
}

std::string EncodeInOrder(std::span<const Delta> set, BlockRange blocks, SparseForm form) {
  size_t most = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Delta& delta = set[blocks.places[i]];
    most += 16 + (delta.bf16 ? 2 : 4) * delta.values.size();
    if (!delta.entries.empty()) most += MaxSparseBytes(blocks.sizes[i], delta.entries.size());
  }
  std::string payload;
  payload.reserve(most);
  for (size_t i = 0; i < blocks.size(); ++i)
    AppendDelta(set[blocks.places[i]], blocks.sizes[i], payload, form);
  return payload;
}

void DecodeEach(std::span<const EncodedDelta> encoded, Device* device,
                absl::FunctionRef<Delta&(size_t)> target) {
  size_t entries = 0;
  for (const EncodedDelta& delta : encoded) entries += delta.count;
  const auto decode = [&](size_t i, size_t /*thread*/) { DecodeDelta(encoded[i], target(i)); };
  if (UsesThreads(device, entries)) return device->ForEach(encoded.size(), decode);
  for (size_t i = 0; i < encoded.size(); ++i) decode(i, 0);
}

}  // namespace

struct DeltaSetPool::Spare {
  std::mutex mutex;
  std::vector<std::unique_ptr<DeltaSet>> sets;
};

DeltaSetPool::DeltaSetPool() : spare_(std::make_shared<Spare>()) {}

std::shared_ptr<DeltaSet> DeltaSetPool::Take() {
  const std::lock_guard lock(spare_->mutex);
  if (spare_->sets.empty()) spare_->sets.push_back(std::make_unique<DeltaSet>());
  DeltaSet* set = spare_->sets.back().release();
  spare_->sets.pop_back();
  return {set, [spare = spare_](DeltaSet* returned) {
            const std::lock_guard lock(spare->mutex);
            spare->sets.emplace_back(returned);
          }};
}

// Dense values are only copied, so joining the threads' parts would cost as much as they save.
std::string Encode(std::span<const Delta> set, BlockRange blocks, SparseForm form, Device* device) {
  size_t entries = 0;
  for (const size_t place : blocks.places) entries += set[place].entries.size();
  if (!UsesThreads(device, entries)) return EncodeInOrder(set, blocks, form);
  std::vector<std::string> parts(blocks.size());
  device->ForEach(parts.size(), [&](size_t i, size_t /*thread*/) {
    parts[i] = EncodeInOrder(set, blocks.After(i).First(1), form);
  });
  size_t bytes = 0;
  for (const std::string& part : parts) bytes += part.size();
  std::string payload;
  payload.reserve(bytes);
  for (const std::string& part : parts) payload += part;
  return payload;
}

Status Decode(std::string_view payload, BlockRange blocks, DeltaSet& set, Device* device) {
  std::vector<EncodedDelta> encoded;
  if (payload.empty()) {
    encoded.assign(blocks.size(), kNoChange);
  } else {
    WEIR_TRY(FindAllDeltas(payload, blocks.sizes, encoded));
  }
  if (!encoded.empty()) set.resize(std::max(set.size(), blocks.places.back() + 1));
  DecodeEach(encoded, device, [&](size_t i) -> Delta& { return set[blocks.places[i]]; });
  return OkStatus();
}

std::span<const Delta> DecodeInOrder(std::span<const EncodedDelta> encoded,
                                     std::vector<Delta>& memory, Device* device) {
  memory.resize(std::max(memory.size(), encoded.size()));
  DecodeEach(encoded, device, [&](size_t i) -> Delta& { return memory[i]; });
  return std::span(memory).first(encoded.size());
}

}  // namespace weir
