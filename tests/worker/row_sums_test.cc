#include "worker/client/row_sums.h"

#include <map>

#include "tests/support/catch.h"

namespace weir {
namespace {

using Sums = std::map<std::pair<uint32_t, int64_t>, std::vector<float>>;  // by table and id

Sums Decode(const std::vector<RowGradients>& messages, std::span<const TableSpec> specs) {
  Sums sums;
  for (uint32_t shard = 0; shard < messages.size(); ++shard) {
    const RowGradients& message = messages[shard];
    const PartTotals totals = CountParts(message.parts, specs).value();
    REQUIRE(Bytes(message.payload).size() ==
            8 * totals.ids + BytesPerValue(message.bf16) * totals.values);
    auto id = IdsIn(message.payload, totals.ids).begin();
    const char* next = Bytes(message.payload).data() + 8 * totals.ids;
    for (const TablePart& part : message.parts) {
      for (uint32_t i = 0; i < part.count; ++i, ++id) {
        std::vector<float> values(specs[part.table].width);
        UnpackValues(next, message.bf16, values);
        next += values.size() * BytesPerValue(message.bf16);
        REQUIRE(ShardOfId(*id, messages.size()) == shard);
        REQUIRE(sums.emplace(std::pair(part.table, *id), values).second);
      }
    }
  }
  return sums;
}

// The gradients are small whole numbers, so their sums are exact in bfloat16 too.
TEST_CASE("each id's gradients are sent once, as their sum, whatever was prefetched", "[tables]") {
  const std::vector<TableSpec> specs{{.width = 1}, {.width = 5}, {.width = 16}};
  constexpr size_t kStride = 20;
  RowSums sums(specs);
  std::vector<IdNumbers> prefetched(specs.size());
  uint64_t drawn = 0;
  const auto below = [&](uint32_t end) {
    return static_cast<uint32_t>(RandomBits(1, drawn++) % end);
  };
  for (int step = 0; step < 300; ++step) {
    Sums expected;
    std::vector<int64_t> ids;
    for (uint32_t left = below(6); left > 0; --left) {
      if (below(3) > 0) {
        ids.resize(below(4) * size_t{13});
        for (int64_t& id : ids) id = int64_t{below(30)} - 15;
      }
      const uint32_t table = below(3);
      if (below(3) > 0) prefetched[table].Add(ids);
      if (below(4) == 0) continue;
      std::vector<float> values(ids.size() * kStride);
      for (float& value : values) value = static_cast<float>(below(5)) - 2;
      sums.Add({{table, ids}, values.data(), kStride}, prefetched[table]);
      for (size_t i = 0; i < ids.size(); ++i) {
        std::vector<float>& sum = expected[{table, ids[i]}];
        sum.resize(specs[table].width);
        for (size_t k = 0; k < sum.size(); ++k) sum[k] += values[i * kStride + k];
      }
    }
    const auto messages = sums.Encode(std::array{1.0F, 1.0F, 1.0F}, 1 + step % 3, step % 2 == 0);
    REQUIRE(Decode(messages, specs) == expected);
    sums.Clear();
    for (IdNumbers& each : prefetched) each.Clear();
  }
}

}  // namespace
}  // namespace weir
