// The code of Weir 0.1, which writes all bits of one entry before those of the next.
#include "common/params/codec/bits.h"
#include "common/params/codec/entry_code.h"

namespace weir {
namespace {

void WriteInterleaved(std::span<const uint32_t> entries, uint32_t rice, char* out) {
  BitWriter writer(out);
  uint32_t next = 0;
  for (const uint32_t entry : entries) {
    const uint32_t gap = entry / 2 - next;
    const uint32_t low = gap & ((1U << rice) - 1);
    writer.SkipZeros(gap >> rice);
    writer.Write(1U | low << 1 | (entry & 1U) << (rice + 1), rice + 2);
    next = entry / 2 + 1;
  }
}

// Calls `take` with the position and the sign of each entry. It stops at the end of the bytes.
template <typename Take>
void ForEachEntry(BitReader& reader, size_t count, uint32_t rice, Take take) {
  constexpr int kMaxZerosAtOnce = BitReader::kPeekBits - kMaxRice - 2;
  for (uint64_t next = 0; count > 0; --count) {
    uint64_t word = reader.Peek();
    while (std::countr_zero(word) > kMaxZerosAtOnce) {
      reader.Skip(kMaxZerosAtOnce);
      if (reader.overrun()) return;
      next += uint64_t{kMaxZerosAtOnce} << rice;
      word = reader.Peek();
    }
    const auto zeros = static_cast<uint64_t>(std::countr_zero(word));
    word >>= zeros + 1;
    next += zeros << rice | (word & ((1U << rice) - 1));
    take(next++, word >> rice & 1);
    reader.Skip(zeros + rice + 2);
  }
}

StatusOr<size_t> CheckInterleaved(std::string_view bytes, uint32_t count, uint32_t rice,
                                  uint32_t size) {
  BitReader reader(bytes);
  uint64_t last = 0;
  ForEachEntry(reader, count, rice, [&](uint64_t position, uint64_t) { last = position; });
  if (reader.overrun()) return EndsEarly();
  if (last >= size) return OutsideBlock();
  if (!reader.SkipPadding()) return Failed("its padding is not zero");
  return reader.position() / 8;
}

void ReadInterleaved(std::string_view code, uint32_t rice, std::span<uint32_t> entries) {
  BitReader reader(code);
  uint32_t* out = entries.data();
  ForEachEntry(reader, entries.size(), rice, [&](uint64_t position, uint64_t sign) {
    *out++ = static_cast<uint32_t>(2 * position + sign);
  });
}

}  // namespace

EntryCode InterleavedCode() { return {WriteInterleaved, CheckInterleaved, ReadInterleaved}; }

}  // namespace weir
