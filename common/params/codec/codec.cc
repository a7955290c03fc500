#include "common/params/codec/codec.h"

#include <array>
#include <cmath>
#include <limits>

#include "common/params/codec/bits.h"

namespace weir {
namespace {

// The first byte of an encoded delta. For a sparse delta it is kSparse plus the Rice parameter.
enum Tag : uint8_t { kEmpty, kFloat32, kBf16, kSparse };
constexpr uint32_t kMaxRice = 18;  // no gap in a block reaches 2^18

size_t SparseHeaderBytes(uint32_t count) {
  return 1 + (std::bit_width(count) + 6) / 7 + sizeof(float);
}

// Returns the most bits that `count` entries can take. An entry's gap is the number of positions
// skipped since the previous entry. An entry is coded as the gap's high part in unary, the gap's
// low `rice` bits, and a sign bit. The gaps add up to at most size - count. With `rice` 0, the code
// is a bitmap with a sign after each set bit.
size_t MaxEntryBits(uint32_t size, uint32_t count, uint32_t rice) {
  return size_t{count} * (rice + 2) + ((size - count) >> rice);
}

uint32_t RiceForEvenGaps(uint32_t size, uint32_t count) {
  uint32_t rice = 0;
  while (rice < kMaxRice && MaxEntryBits(size, count, rice + 1) < MaxEntryBits(size, count, rice)) {
    ++rice;
  }
  return rice;
}

struct RiceChoice {
  uint32_t rice;
  size_t bits;
};

// Tries four Rice parameters and returns the one with the shortest code. Clustered entries do
// better with a smaller parameter than the one that is best for even gaps.
RiceChoice ChooseRice(std::span<const uint32_t> entries, uint32_t size) {
  constexpr uint32_t kTried = 4;
  const uint32_t even = RiceForEvenGaps(size, static_cast<uint32_t>(entries.size()));
  const uint32_t first = even - std::min(even, kTried - 1);
  std::array<uint32_t, kTried> unary{};
  uint32_t next = 0;
  for (const uint32_t entry : entries) {
    const uint32_t high = (entry / 2 - next) >> first;
    for (uint32_t i = 0; i < kTried; ++i) unary[i] += high >> i;
    next = entry / 2 + 1;
  }
  RiceChoice best{0, std::numeric_limits<size_t>::max()};
  for (uint32_t i = 0; i < kTried; ++i) {
    const size_t bits = entries.size() * (first + i + 2) + unary[i];
    if (bits < best.bits) best = {first + i, bits};
  }
  return best;
}

void AppendSparse(const Delta& delta, uint32_t size, std::string& payload) {
  const RiceChoice choice = ChooseRice(delta.entries, size);
  const uint32_t rice = choice.rice;
  payload.push_back(static_cast<char>(kSparse + rice));
  size_t count = delta.entries.size();
  for (; count >= 0x80; count >>= 7) payload.push_back(static_cast<char>(count | 0x80));
  payload.push_back(static_cast<char>(count));
  payload.append(reinterpret_cast<const char*>(&delta.magnitude), sizeof(float));

  const size_t start = payload.size();
  const size_t end = start + (choice.bits + 7) / 8;
  payload.resize(end + BitWriter::kSlackBytes);
  BitWriter writer(&payload[start]);
  uint32_t next = 0;
  for (const uint32_t entry : delta.entries) {
    const uint32_t gap = entry / 2 - next;
    const uint32_t low = gap & ((1U << rice) - 1);
    writer.SkipZeros(gap >> rice);
    writer.Write(1U | low << 1 | (entry & 1U) << (rice + 1), rice + 2);
    next = entry / 2 + 1;
  }
  payload.resize(end);
}

void AppendValues(const Delta& delta, std::string& payload) {
  const std::span<const float> values = delta.values;
  payload.push_back(static_cast<char>(delta.bf16 ? kBf16 : kFloat32));
  if (!delta.bf16) {
    payload.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return;
  }
  const size_t start = payload.size();
  payload.resize(start + 2 * values.size());
  char* out = &payload[start];
  for (size_t i = 0; i < values.size(); ++i) {
    const auto high = static_cast<uint16_t>(std::bit_cast<uint32_t>(values[i]) >> 16);
    std::memcpy(out + 2 * i, &high, 2);
  }
}

// Returns whether the value is zero, or is finite with a magnitude of at least kLeastSent. It
// compares bits so that the compiler can vectorize loops that call it.
bool MayBeSent(float value) {
  constexpr auto kLeast = std::bit_cast<uint32_t>(kLeastSent);
  constexpr auto kInfinity = std::bit_cast<uint32_t>(std::numeric_limits<float>::infinity());
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  return (bits == 0 ? kLeast : bits) - kLeast < kInfinity - kLeast;
}

Status Truncated() { return Failed("it ends early"); }

// Each Read function removes the bytes that it has read from the front of `rest`.
Status ReadValues(bool bf16, uint32_t size, std::string_view& rest, Delta& delta) {
  const size_t bytes = size_t{size} * (bf16 ? 2 : 4);
  if (rest.size() < bytes) return Truncated();
  delta.bf16 = bf16;
  delta.values.resize(size);
  float* values = delta.values.data();
  const char* in = rest.data();
  if (bf16) {
    for (size_t i = 0; i < size; ++i) {
      uint16_t high = 0;
      std::memcpy(&high, in + 2 * i, 2);
      values[i] = std::bit_cast<float>(uint32_t{high} << 16);
    }
  } else {
    std::memcpy(values, in, bytes);
  }
  rest.remove_prefix(bytes);
  uint32_t refused = 0;
  for (size_t i = 0; i < size; ++i) refused += MayBeSent(values[i]) ? 0 : 1;
  return refused == 0 ? OkStatus() : Failed("a value is not finite or is too small");
}

Status ReadEntries(uint32_t rice, uint32_t size, std::string_view& rest,
                   std::span<uint32_t> entries) {
  constexpr int kMaxZerosAtOnce = BitReader::kPeekBits - kMaxRice - 2;
  BitReader reader(rest);
  uint64_t next = 0;
  for (uint32_t& entry : entries) {
    uint64_t word = reader.Peek();
    while (std::countr_zero(word) > kMaxZerosAtOnce) {
      reader.Skip(kMaxZerosAtOnce);
      if (reader.overrun()) return Truncated();
      next += uint64_t{kMaxZerosAtOnce} << rice;
      word = reader.Peek();
    }
    const auto zeros = static_cast<uint64_t>(std::countr_zero(word));
    word >>= zeros + 1;
    next += zeros << rice | (word & ((1U << rice) - 1));
    if (next >= size) return Failed("a position lies outside the block");
    entry = static_cast<uint32_t>(2 * next++ + (word >> rice & 1));
    reader.Skip(zeros + rice + 2);
  }
  if (reader.overrun()) return Truncated();
  const size_t padding = -reader.position() % 8;
  if ((reader.Peek() & ((1U << padding) - 1)) != 0) return Failed("its padding is not zero");
  rest.remove_prefix((reader.position() + padding) / 8);
  return OkStatus();
}

Status ReadSparse(uint32_t rice, uint32_t size, std::string_view& rest, Delta& delta) {
  uint32_t count = 0;
  for (uint32_t shift = 0, byte = 0x80; byte >= 0x80; shift += 7) {
    if (rest.empty()) return Truncated();
    if (shift > 14) return Failed("its count is too long");
    byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    count |= (byte & 0x7f) << shift;
  }
  if (count == 0 || count > size) return Failed("it claims {} entries of {}", count, size);
  if (rest.size() < sizeof(float)) return Truncated();
  std::memcpy(&delta.magnitude, rest.data(), sizeof(float));
  rest.remove_prefix(sizeof(float));
  if (!MayBeSent(delta.magnitude) || delta.magnitude <= 0) {
    return Failed("its magnitude is {}", delta.magnitude);
  }
  delta.entries.resize(count);
  return ReadEntries(rice, size, rest, delta.entries);
}

Status ReadDelta(uint32_t size, std::string_view& rest, Delta& delta) {
  if (rest.empty()) return Truncated();
  const uint32_t tag = static_cast<uint8_t>(rest.front());
  rest.remove_prefix(1);
  if (tag == kEmpty) return OkStatus();
  if (tag < kSparse) return ReadValues(tag == kBf16, size, rest, delta);
  if (tag - kSparse > kMaxRice) return Failed("its form, {}, is unknown", tag);
  return ReadSparse(tag - kSparse, size, rest, delta);
}

}  // namespace

void AppendDelta(const Delta& delta, uint32_t size, std::string& payload) {
  if (!delta.values.empty()) return AppendValues(delta, payload);
  if (!delta.entries.empty()) return AppendSparse(delta, size, payload);
  payload.push_back(kEmpty);
}

Status DecodeDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                    std::span<Delta> deltas) {
  for (Delta& delta : deltas) delta.Clear();
  if (payload.empty()) return OkStatus();
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (const Status status = ReadDelta(sizes[i], payload, deltas[i]); !status.ok()) {
      return Failed("delta {} of the message is malformed: {}", i, Reason(status));
    }
  }
  return payload.empty() ? OkStatus() : Failed("the message goes on after its last delta");
}

size_t MaxSparseBytes(uint32_t size, uint32_t count) {
  return SparseHeaderBytes(count) +
         (MaxEntryBits(size, count, RiceForEvenGaps(size, count)) + 7) / 8;
}

size_t MaxBlockBytes(uint32_t size, const Rule& rule) {
  if (rule.sparse()) return MaxSparseBytes(size, rule.select == Select::kFixed ? size : rule.count);
  return 1 + size_t{size} * (rule.select == Select::kBf16 ? 2 : 4);
}

}  // namespace weir
