#include "worker/client/row_sums.h"

#include <cstring>

#include "common/params/blocks/layout.h"

namespace weir {

void RowSums::Add(const IdsAndRows& gradients, const IdNumbers& known) {
  constexpr size_t kRowsAhead = 16;
  if (bytes_ > kMostRowBytes) return;
  Table& own = tables_.at(gradients.table);
  const size_t before = own.numbers.distinct().size();
  if (!std::exchange(own.used, true) && known.HasOnly(gradients.ids)) own.numbers = known;
  const std::span<const uint32_t> numbers = own.numbers.Add(gradients.ids);
  const size_t rows = own.numbers.distinct().size();
  const size_t width = specs_[gradients.table].width;
  own.sums.resize(rows * width);
  bytes_ += (rows - before) * (sizeof(int64_t) + width * sizeof(float));
  for (size_t i = 0; i < numbers.size(); ++i) {
    const float* values = gradients.values + i * gradients.stride;
    if (i + kRowsAhead < numbers.size()) __builtin_prefetch(values + kRowsAhead * gradients.stride);
    float* __restrict sum = &own.sums[numbers[i] * width];
    for (size_t k = 0; k < width; ++k) sum[k] += values[k];
  }
}

void RowSums::Clear() {
  bytes_ = 0;
  for (Table& table : tables_) {
    table.used = false;
    table.numbers.Clear();
    table.sums.clear();
  }
}

bool RowSums::finite() const {
  return std::ranges::all_of(tables_, [](const Table& own) {
    return AllFinite(
        {reinterpret_cast<const char*>(own.sums.data()), own.sums.size() * sizeof(float)});
  });
}

std::vector<RowGradients> RowSums::Encode(std::span<const float> rates, int shards,
                                          bool bf16) const {
  if (std::ranges::none_of(tables_, &Table::used)) return {};
  // A payload has all ids and then all values.
  struct Part {
    size_t id_bytes = 0;
    size_t value_bytes = 0;
    std::string payload;
    char* next_id = nullptr;
    char* next_values = nullptr;
  };
  std::vector<RowGradients> messages(shards, {.bf16 = bf16});
  std::vector<Part> parts(shards);
  std::vector<uint32_t> owners;
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    if (!tables_[table].used) continue;
    for (RowGradients& message : messages) message.parts.push_back({table, 0, rates[table]});
    for (const int64_t id : tables_[table].numbers.distinct())
      ++messages[owners.emplace_back(ShardOfId(id, shards))].parts.back().count;
    for (int shard = 0; shard < shards; ++shard) {
      const size_t count = messages[shard].parts.back().count;
      parts[shard].id_bytes += count * sizeof(int64_t);
      parts[shard].value_bytes += count * specs_[table].width * BytesPerValue(bf16);
    }
  }
  for (Part& part : parts) {
    part.payload.resize(part.id_bytes + part.value_bytes);
    part.next_id = part.payload.data();
    part.next_values = part.next_id + part.id_bytes;
  }
  auto owner = owners.begin();
  for (uint32_t table = 0; table < tables_.size(); ++table) {
    const size_t width = specs_[table].width;
    const float* sum = tables_[table].sums.data();
    for (const int64_t id : tables_[table].numbers.distinct()) {
      Part& part = parts[*owner++];
      std::memcpy(part.next_id, &id, sizeof(id));
      PackValues({sum, width}, bf16, part.next_values);
      part.next_id += sizeof(id);
      part.next_values += width * BytesPerValue(bf16);
      sum += width;
    }
  }
  for (int shard = 0; shard < shards; ++shard)
    messages[shard].payload = MakePayload(std::move(parts[shard].payload));
  return messages;
}

}  // namespace weir
