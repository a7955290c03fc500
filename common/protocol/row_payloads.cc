#include "common/protocol/row_payloads.h"

#include <bit>
#include <cstring>
#include <utility>

namespace weir {

void PackValues(std::span<const float> values, bool bf16, char* out) {
  if (!bf16) {
    if (!values.empty()) std::memcpy(out, values.data(), values.size_bytes());
    return;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(values[i]);
    const uint32_t nearest = bits + 0x7fffU + (bits >> 16 & 1U);  // ties go to even
    // The largest finite values are rounded down, and not to infinity.
    const auto half = static_cast<uint16_t>(((~nearest & 0x7f800000U) == 0 ? bits : nearest) >> 16);
    std::memcpy(out + i * sizeof(half), &half, sizeof(half));
  }
}

void UnpackValues(const char* in, bool bf16, std::span<float> values) {
  if (!bf16) {
    if (!values.empty()) std::memcpy(values.data(), in, values.size_bytes());
    return;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t half = 0;
    std::memcpy(&half, in + i * sizeof(half), sizeof(half));
    values[i] = std::bit_cast<float>(uint32_t{half} << 16);
  }
}

StatusOr<PartTotals> CountParts(std::span<const TablePart> parts,
                                std::span<const TableSpec> tables) {
  PartTotals totals;
  for (const TablePart& part : parts) {
    if (part.table >= tables.size()) return Failed("the job has no table {}", part.table);
    totals.ids += part.count;
    totals.values += part.count * tables[part.table].width;
    totals.row_bytes += part.count * tables[part.table].row_bytes();
    if (totals.ids * sizeof(int64_t) + totals.values * sizeof(float) > kMostRowBytes)
      return Failed("it names too many rows");
  }
  return totals;
}

StatusOr<std::vector<TableRows>> RowsIn(const RowData& data, std::span<const TableSpec> tables) {
  WEIR_ASSIGN(const PartTotals totals, CountParts(data.parts, tables));
  std::string_view bytes = Bytes(data.payload);
  if (bytes.size() != totals.row_bytes || (data.last() && data.marks.size() != tables.size()))
    return Failed("its rows do not fit the job's tables");
  std::vector<TableRows> rows;
  for (const TablePart& part : data.parts) {
    const size_t row_bytes = tables[part.table].row_bytes();
    rows.push_back({part.table, row_bytes, bytes.substr(0, part.count * row_bytes)});
    bytes.remove_prefix(part.count * row_bytes);
  }
  return rows;
}

void RowDataWriter::Add(uint32_t table, const RowHead& row, size_t row_bytes) {
  if (parts_.empty() || parts_.back().table != table) parts_.push_back({table});
  ++parts_.back().count;
  bytes_.append(reinterpret_cast<const char*>(&row), row_bytes);
}

RowData RowDataWriter::Take() {
  return {.parts = std::exchange(parts_, {}), .payload = MakePayload(std::exchange(bytes_, {}))};
}

}  // namespace weir
