#include "worker/client/row_cache.h"

#include <cstring>

namespace weir {

std::span<const uint32_t> RowCache::Want(uint32_t table, std::span<const int64_t> ids) {
  Table& own = tables_[table];
  const size_t before = own.slots.distinct().size();
  const std::span<const uint32_t> slots = own.slots.Add(ids);
  const size_t rows = own.slots.distinct().size();
  const size_t width = specs_[table].width;
  if (own.values.size() < rows * width) own.values.resize(rows * width);
  bytes_ += (rows - before) * (sizeof(int64_t) + width * sizeof(float));
  return slots;
}

void RowCache::Ask(RowRequest& header, int shards, Outbox& outbox) {
  const auto has_asked = [](const Table& own) { return own.asked == own.slots.distinct().size(); };
  if (std::ranges::all_of(tables_, has_asked)) return;
  std::vector<Request> requests(shards, {header.bf16});
  std::vector<std::vector<int64_t>> ids(shards);
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    uint32_t& slot = tables_[table].asked;
    for (const int64_t id : tables_[table].slots.distinct().subspan(slot)) {
      const uint32_t shard = ShardOfId(id, shards);
      std::vector<TablePart>& parts = requests[shard].parts;
      if (parts.empty() || parts.back().table != table) parts.push_back({table});
      ++parts.back().count;
      requests[shard].slots.push_back(slot++);
      ids[shard].push_back(id);
    }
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
    for (uint32_t i = 0; i < part.count; ++i, next += width * BytesPerValue(bf16)) {
      if (i + kRowsAhead < part.count) __builtin_prefetch(values + slot[kRowsAhead] * width);
      UnpackValues(next, bf16, {values + *slot++ * width, width});
    }
  }
  return OkStatus();
}

void RowCache::Read(uint32_t table, std::span<const uint32_t> slots, float* out,
                    size_t stride) const {
  const size_t width = specs_[table].width;
  const float* values = tables_[table].values.data();
  for (size_t i = 0; i < slots.size(); ++i) {
    if (i + kRowsAhead < slots.size()) __builtin_prefetch(out + (i + kRowsAhead) * stride);
    std::memcpy(out + i * stride, values + slots[i] * width, width * sizeof(float));
  }
}

void RowCache::Clear() {
  if (std::exchange(bytes_, 0) == 0) return;
  for (Table& table : tables_) {
    table.slots.Clear();
    table.asked = 0;
  }
  requests_.clear();
}

}  // namespace weir
