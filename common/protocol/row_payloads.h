// Reads and writes the payloads of the messages in row_messages.h.
#pragma once

#include <span>

#include "common/protocol/row_messages.h"

namespace weir {

inline size_t BytesPerValue(bool bf16) { return bf16 ? 2 : 4; }

// These copy values to and from a payload, in which they may be rounded to bfloat16.
void PackValues(std::span<const float> values, bool bf16, char* out);
void UnpackValues(const char* in, bool bf16, std::span<float> values);

struct PartTotals {
  size_t ids = 0;
  size_t values = 0;
  size_t row_bytes = 0;  // as whole rows
};
// Fails if a part names no table, or if the parts are too large for one message.
StatusOr<PartTotals> CountParts(std::span<const TablePart> parts,
                                std::span<const TableSpec> tables);

// The first `count` ids of a payload, which must have that many.
inline std::span<const int64_t> IdsIn(const Payload& payload, size_t count) {
  return {reinterpret_cast<const int64_t*>(Bytes(payload).data()), count};
}

// Whole rows of one table.
struct TableRows {
  uint32_t table = 0;
  size_t row_bytes = 0;
  std::string_view bytes;

  size_t size() const { return bytes.size() / row_bytes; }
  const RowHead& operator[](size_t i) const {
    return *reinterpret_cast<const RowHead*>(bytes.data() + i * row_bytes);
  }
};
// Returns the rows of each part. They point into the message's payload.
StatusOr<std::vector<TableRows>> RowsIn(const RowData& data, std::span<const TableSpec> tables);

// Collects whole rows for one RowData.
class RowDataWriter {
 public:
  void Add(uint32_t table, const RowHead& row, size_t row_bytes);
  void Reserve(size_t bytes) { bytes_.reserve(bytes); }
  bool full() const { return bytes_.size() >= kRowDataBytes; }
  bool empty() const { return bytes_.empty(); }
  RowData Take();

 private:
  std::vector<TablePart> parts_;
  std::string bytes_;
};

}  // namespace weir
