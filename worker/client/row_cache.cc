#include "worker/client/row_cache.h"

#include <cstring>

namespace weir {

void RowCache::Want(uint32_t table, std::span<const int64_t> ids, std::vector<uint32_t>* slots) {
  Table& own = tables_[table];
  const size_t before = own.slots.size();
  if (slots != nullptr) slots->resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto [entry, is_new] = own.slots.try_emplace(ids[i], own.slots.size());
    if (is_new) own.unasked.push_back(ids[i]);
    if (slots != nullptr) (*slots)[i] = entry->second;
  }
  const size_t width = specs_[table].width;
  if (own.values.size() < own.slots.size() * width) own.values.resize(own.slots.size() * width);
  bytes_ += (own.slots.size() - before) * (sizeof(int64_t) + width * sizeof(float));
}

void RowCache::Ask(RowRequest& header, int shards, Outbox& outbox) {
  if (std::ranges::all_of(tables_, [](const Table& table) { return table.unasked.empty(); }))
    return;
  std::vector<Request> requests(shards, {header.bf16});
  std::vector<std::vector<int64_t>> ids(shards);
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    std::vector<int64_t>& unasked = tables_[table].unasked;
    auto slot = static_cast<uint32_t>(tables_[table].slots.size() - unasked.size());
    for (const int64_t id : unasked) {
      const uint32_t shard = ShardOfId(id, shards);
      std::vector<TablePart>& parts = requests[shard].parts;
      if (parts.empty() || parts.back().table != table) parts.push_back({table});
      ++parts.back().count;
      requests[shard].slots.push_back(slot++);
      ids[shard].push_back(id);
    }
    unasked.clear();
  }
  for (int shard = 0; shard < shards; ++shard) {
    if (ids[shard].empty()) continue;
    ++header.tag;
    RowRequest request = header;
    request.parts = requests[shard].parts;
    request.payload = MakePayload(
        {reinterpret_cast<const char*>(ids[shard].data()), ids[shard].size() * sizeof(int64_t)});
    outbox.Send(shard, std::move(request));
    requests_[header.tag] = std::move(requests[shard]);
  }
}

Status RowCache::OnReply(const RowReply& reply) {
  const auto found = requests_.extract(reply.tag);
  if (!found) return OkStatus();
  const auto& [bf16, parts, slots] = found.mapped();
  WEIR_ASSIGN(const PartTotals totals, CountParts(parts, specs_));
  if (Bytes(reply.payload).size() != totals.values * BytesPerValue(bf16))
    return Failed("rows of the wrong size");
  const char* next = Bytes(reply.payload).data();
  auto slot = slots.begin();
  for (const TablePart& part : parts) {
    const size_t width = specs_[part.table].width;
    float* values = tables_[part.table].values.data();
    for (uint32_t i = 0; i < part.count; ++i, next += width * BytesPerValue(bf16))
      UnpackValues(next, bf16, {values + *slot++ * width, width});
  }
  return OkStatus();
}

void RowCache::Read(uint32_t table, std::span<const uint32_t> slots, float* out) const {
  const size_t width = specs_[table].width;
  const float* values = tables_[table].values.data();
  for (size_t i = 0; i < slots.size(); ++i)
    std::memcpy(out + i * width, values + slots[i] * width, width * sizeof(float));
}

// The next step will want about as many ids.
void RowCache::Clear() {
  if (std::exchange(bytes_, 0) == 0) return;
  for (Table& table : tables_) {
    const size_t before = table.slots.size();
    table.slots.clear();
    table.slots.reserve(before);
    table.unasked.clear();
  }
  requests_.clear();
}

}  // namespace weir
