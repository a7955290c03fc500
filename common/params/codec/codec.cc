#include "common/params/codec/codec.h"

#include <array>
#include <cmath>
#include <limits>

#include "common/params/codec/bits.h"
#include "common/params/codec/entry_code.h"

namespace weir {
namespace {

// The first byte of an encoded delta. For a sparse delta it is its form's tag plus the Rice
// parameter.
enum Tag : uint8_t {
  kEmpty,
  kFloat32,
  kBf16,
  kInterleaved,
  kSplit = kInterleaved + kMaxRice + 1,
  kUnknown = kSplit + kMaxRice + 1,
};

size_t SparseHeaderBytes(uint32_t count) {
  return 1 + (std::bit_width(count) + 6) / 7 + sizeof(float);
}

// Returns the most bits that `count` entries can take, in either code. The gaps add up to at most
// size - count.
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
  const uint32_t even = RiceForEvenGaps(size, static_cast<uint32_t>(entries.size()));
  const uint32_t first = even - std::min(even, kRicesTried - 1);
  const std::array<uint32_t, kRicesTried> unary = SumHighParts(entries, first);
  RiceChoice best{0, std::numeric_limits<size_t>::max()};
  for (uint32_t i = 0; i < kRicesTried; ++i) {
    const size_t bits = entries.size() * (first + i + 2) + unary[i];
    if (bits < best.bits) best = {first + i, bits};
  }
  return best;
}

EntryCode CodeOf(uint32_t tag) { return tag < kSplit ? InterleavedCode() : SplitCode(); }
uint32_t RiceOf(uint32_t tag) { return (tag - kInterleaved) % (kMaxRice + 1); }

void AppendSparse(const Delta& delta, uint32_t size, SparseForm form, std::string& payload) {
  const RiceChoice choice = ChooseRice(delta.entries, size);
  const uint32_t tag = (form == SparseForm::kSplit ? kSplit : kInterleaved) + choice.rice;
  payload.push_back(static_cast<char>(tag));
  size_t count = delta.entries.size();
  for (; count >= 0x80; count >>= 7) payload.push_back(static_cast<char>(count | 0x80));
  payload.push_back(static_cast<char>(count));
  payload.append(reinterpret_cast<const char*>(&delta.magnitude), sizeof(float));

  const size_t start = payload.size();
  const size_t end = start + (choice.bits + 7) / 8;
  payload.resize(end + BitWriter::kSlackBytes);
  CodeOf(tag).write(delta.entries, choice.rice, &payload[start]);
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

// `Stored` is uint16_t for a bfloat16, and uint32_t for a float32.
template <typename Stored>
float ValueAt(const char* values, size_t index) {
  Stored bits = 0;
  std::memcpy(&bits, values + index * sizeof(bits), sizeof(bits));
  return std::bit_cast<float>(uint32_t{bits} << (32 - 8 * sizeof(bits)));
}

// Each Check function is given the rest of the payload, from the delta's tag on.
template <typename Stored>
StatusOr<EncodedDelta> CheckValues(std::string_view rest, uint32_t size) {
  const size_t bytes = 1 + size * sizeof(Stored);
  if (rest.size() < bytes) return EndsEarly();
  uint32_t refused = 0;
  for (size_t i = 0; i < size; ++i) refused += MayBeSent(ValueAt<Stored>(&rest[1], i)) ? 0 : 1;
  if (refused > 0) return Failed("a value is not finite or is too small");
  return EncodedDelta{rest.substr(0, bytes), size};
}

StatusOr<EncodedDelta> CheckSparse(std::string_view rest, uint32_t size) {
  size_t at = 1;
  uint32_t count = 0;
  for (uint32_t shift = 0, byte = 0x80; byte >= 0x80; shift += 7) {
    if (at == rest.size()) return EndsEarly();
    if (shift > 14) return Failed("its count is too long");
    byte = static_cast<uint8_t>(rest[at++]);
    count |= (byte & 0x7f) << shift;
  }
  if (count == 0 || count > size) return Failed("it claims {} entries of {}", count, size);
  const size_t header = SparseHeaderBytes(count);
  if (at + sizeof(float) != header) return Failed("its count is too long");
  if (rest.size() < header) return EndsEarly();
  if (const float magnitude = ValueAt<uint32_t>(&rest[at], 0);
      !MayBeSent(magnitude) || magnitude <= 0)
    return Failed("its magnitude is {}", magnitude);
  const uint32_t tag = static_cast<uint8_t>(rest[0]);
  WEIR_ASSIGN(const size_t code, CodeOf(tag).check(rest.substr(header), count, RiceOf(tag), size));
  return EncodedDelta{rest.substr(0, header + code), count};
}

StatusOr<EncodedDelta> CheckDelta(std::string_view rest, uint32_t size) {
  const uint32_t tag = static_cast<uint8_t>(rest[0]);
  if (tag == kEmpty) return EncodedDelta{rest.substr(0, 1)};
  if (tag == kFloat32) return CheckValues<uint32_t>(rest, size);
  if (tag == kBf16) return CheckValues<uint16_t>(rest, size);
  if (tag >= kUnknown) return Failed("its form, {}, is unknown", tag);
  return CheckSparse(rest, size);
}

}  // namespace

void AppendDelta(const Delta& delta, uint32_t size, std::string& payload, SparseForm form) {
  if (!delta.values.empty()) return AppendValues(delta, payload);
  if (!delta.entries.empty()) return AppendSparse(delta, size, form, payload);
  payload.push_back(kEmpty);
}

Status FindDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                  std::vector<EncodedDelta>& found) {
  for (size_t i = 0; !payload.empty(); ++i) {
    if (i == sizes.size()) return Failed("the message goes on after its last delta");
    const StatusOr<EncodedDelta> delta = CheckDelta(payload, sizes[i]);
    if (!delta.ok())
      return Failed("delta {} of the message is malformed: {}", i, Reason(delta.status()));
    found.push_back(*delta);
    payload.remove_prefix(delta->bytes.size());
  }
  return OkStatus();
}

Status FindAllDeltas(std::string_view payload, std::span<const uint32_t> sizes,
                     std::vector<EncodedDelta>& found) {
  const size_t before = found.size();
  WEIR_TRY(FindDeltas(payload, sizes, found));
  const size_t count = found.size() - before;
  if (count == sizes.size()) return OkStatus();
  return Failed("the message has {} deltas, and needs {}", count, sizes.size());
}

// The vectors are resized without being cleared, so that nothing is filled with zeros first.
void DecodeDelta(const EncodedDelta& encoded, Delta& delta) {
  const auto& [bytes, count] = encoded;
  const uint32_t tag = static_cast<uint8_t>(bytes[0]);
  const bool sparse = tag >= kInterleaved;
  delta.bf16 = tag == kBf16;
  delta.values.resize(sparse ? 0 : count);
  delta.entries.resize(sparse ? count : 0);
  delta.magnitude = 0;
  const char* in = bytes.data() + 1;
  float* values = delta.values.data();
  if (sparse) {
    const size_t header = SparseHeaderBytes(count);
    delta.magnitude = ValueAt<uint32_t>(&bytes[header - sizeof(float)], 0);
    CodeOf(tag).read(bytes.substr(header), RiceOf(tag), delta.entries);
  } else if (tag == kBf16) {
    for (size_t i = 0, end = count; i < end; ++i) values[i] = ValueAt<uint16_t>(in, i);
  } else if (tag == kFloat32) {
    std::memcpy(values, in, count * sizeof(float));
  }
}

StatusOr<std::string> Interleave(std::string_view payload, std::span<const uint32_t> sizes) {
  std::vector<EncodedDelta> found;
  WEIR_TRY(FindDeltas(payload, sizes, found));
  std::string interleaved;
  interleaved.reserve(payload.size() + BitWriter::kSlackBytes);
  Delta delta;
  for (size_t i = 0; i < found.size(); ++i) {
    if (static_cast<uint8_t>(found[i].bytes[0]) < kSplit) {
      interleaved += found[i].bytes;
    } else {
      DecodeDelta(found[i], delta);
      AppendDelta(delta, sizes[i], interleaved, SparseForm::kInterleaved);
    }
  }
  return interleaved;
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
