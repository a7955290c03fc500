// The code in two streams. The first has a field of rice + 1 bits for each entry: its sign, then
// the low bits of its gap. The second has the high parts of the gaps, each as that many zeros and a
// one. No entry's place in either stream depends on decoding the entries before it.
#include <array>

#include "common/params/codec/bits.h"
#include "common/params/codec/entry_code.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/params/codec/split_code.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weir::HWY_NAMESPACE {
namespace {

// A group of fields fills whole bytes.
constexpr size_t kGroup = 8;

uint32_t FieldAt(std::string_view code, size_t index, uint32_t width) {
  return BitReader(code, index * width).Peek() & ((1U << width) - 1);
}

// For each byte, the number of zeros below each of its ones.
alignas(64) [[maybe_unused]] constexpr auto kZerosBefore = [] {
  std::array<std::array<uint8_t, kGroup>, 256> table{};
  for (size_t byte = 0; byte < table.size(); ++byte) {
    for (uint8_t bit = 0, ones = 0; bit < 8; ++bit) {
      if ((byte >> bit & 1) == 0) continue;
      table[byte][ones] = bit - ones;
      ++ones;
    }
  }
  return table;
}();

// Each of the next three functions handles as many whole groups as it can with vectors of eight
// lanes, and returns the number of entries in them. Its caller handles the other entries one by
// one, which without AVX2 means all of them.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::FixedTag<uint32_t, kGroup>;

// Reads groups of fields. A shuffle puts the bytes that hold each field into the field's lane.
class FieldGroups {
 public:
  FieldGroups(std::string_view code, size_t count, uint32_t width)
      : code_(reinterpret_cast<const uint8_t*>(code.data())), width_(width) {
    const size_t reach = width / 2 + 16;  // of the loads for one group
    groups_ = code.size() < reach ? 0 : std::min(count / kGroup, (code.size() - reach) / width + 1);
    const Words d;
    const auto lanes = hn::Iota(d, 0);
    const auto upper_start = hn::Mul(hn::ShiftRight<2>(lanes), hn::Set(d, width / 2 * 8));
    const auto bits = hn::Sub(hn::Mul(lanes, hn::Set(d, width)), upper_start);
    bytes_ =
        hn::Add(hn::Mul(hn::ShiftRight<3>(bits), hn::Set(d, 0x01010101U)), hn::Set(d, 0x03020100U));
    shifts_ = hn::And(bits, hn::Set(d, 7));
    mask_ = hn::Set(d, (1U << width) - 1);
  }

  size_t size() const { return groups_; }

  hn::Vec<Words> operator[](size_t group) const {
    const hn::Repartition<uint8_t, Words> d8;
    const hn::Half<decltype(d8)> half;
    const uint8_t* at = code_ + group * width_;
    const auto both = hn::Combine(d8, hn::LoadU(half, at + width_ / 2), hn::LoadU(half, at));
    const auto words = hn::BitCast(Words(), hn::TableLookupBytes(both, hn::BitCast(d8, bytes_)));
    return hn::And(hn::Shr(words, shifts_), mask_);
  }

 private:
  hn::Vec<Words> bytes_;
  hn::Vec<Words> shifts_;
  hn::Vec<Words> mask_;
  const uint8_t* code_;
  size_t width_;
  size_t groups_;
};

size_t SumLowGroups(std::string_view code, size_t count, uint32_t width, uint64_t& sum) {
  constexpr size_t kGroupsWithoutOverflow = 1024;
  const Words d;
  const FieldGroups fields(code, count, width);
  for (size_t group = 0; group < fields.size();) {
    auto sums = hn::Zero(d);
    for (const size_t end = std::min(group + kGroupsWithoutOverflow, fields.size()); group < end;
         ++group)
      sums = hn::Add(sums, hn::ShiftRight<1>(fields[group]));
    sum += hn::GetLane(hn::SumOfLanes(d, sums));
  }
  return fields.size() * kGroup;
}

// Moves `bit` past the bytes that it has read.
size_t ReadHighGroups(std::string_view code, size_t& bit, std::span<uint32_t> highs) {
  if (highs.size() < kGroup) return 0;
  const Words d;
  const hn::Rebind<uint8_t, Words> d8;
  const auto* next = reinterpret_cast<const uint8_t*>(code.data()) + bit / 8;
  uint32_t* out = highs.data();
  const uint32_t* last = out + highs.size() - kGroup;
  // The first byte begins with the end of the other stream. Those bits are read as zeros, and the
  // count of zeros starts that much below 0.
  auto zeros = hn::Set(d, -static_cast<uint32_t>(bit % 8));
  for (uint32_t byte = *next++ >> bit % 8 << bit % 8;; byte = *next++) {
    const auto before = hn::PromoteTo(d, hn::LoadU(d8, kZerosBefore[byte].data()));
    hn::StoreU(hn::Add(zeros, before), d, out);
    const auto ones = static_cast<uint32_t>(__builtin_popcount(byte));
    out += ones;
    if (out > last) break;
    zeros = hn::Add(zeros, hn::Set(d, 8 - ones));
  }
  bit = 8 * (next - reinterpret_cast<const uint8_t*>(code.data()));
  return out - highs.data();
}

size_t JoinGroups(std::string_view code, uint32_t width, std::span<uint32_t> entries,
                  uint32_t& total) {
  const Words d;
  const FieldGroups fields(code, entries.size(), width);
  const auto one = hn::Set(d, 1);
  const auto shift = hn::Set(d, width);
  auto before = hn::Set(d, total);
  for (size_t group = 0; group < fields.size(); ++group) {
    const auto field = fields[group];
    auto sums = hn::Add(hn::Or(field, one), one);
    sums = hn::Add(sums, hn::ShiftLeftLanes<1>(d, sums));
    sums = hn::Add(sums, hn::ShiftLeftLanes<2>(d, sums));
    const auto halves = hn::Broadcast<3>(sums);
    const auto swapped = hn::SwapAdjacentBlocks(halves);
    sums = hn::Add(hn::Add(sums, before), hn::ConcatUpperLower(d, swapped, hn::Zero(d)));
    before = hn::Add(before, hn::Add(halves, swapped));
    uint32_t* at = entries.data() + group * kGroup;
    const auto high = hn::Shl(hn::LoadU(d, at), shift);
    hn::StoreU(hn::Add(hn::Add(high, sums), hn::And(field, one)), d, at);
  }
  total = hn::GetLane(before);
  return fields.size() * kGroup;
}

#else

size_t SumLowGroups(std::string_view, size_t, uint32_t, uint64_t&) { return 0; }
size_t ReadHighGroups(std::string_view, size_t&, std::span<uint32_t>) { return 0; }
size_t JoinGroups(std::string_view, uint32_t, std::span<uint32_t>, uint32_t&) { return 0; }

#endif

StatusOr<size_t> CheckSplit(std::string_view bytes, uint32_t count, uint32_t rice, uint32_t size) {
  constexpr uint64_t kPeekMask = (uint64_t{1} << BitReader::kPeekBits) - 1;
  const uint32_t width = rice + 1;
  BitReader reader(bytes, size_t{count} * width);
  // The code ends with the count-th one of the second stream.
  uint64_t word = reader.Peek() & kPeekMask;
  uint32_t wanted = count;
  while (static_cast<uint32_t>(__builtin_popcountll(word)) < wanted) {
    wanted -= __builtin_popcountll(word);
    reader.Skip(BitReader::kPeekBits);
    if (reader.overrun()) return EndsEarly();
    word = reader.Peek() & kPeekMask;
  }
  for (; wanted > 1; --wanted) word &= word - 1;
  reader.Skip(std::countr_zero(word) + 1);

  // The gaps and the entries together must fit in the block.
  uint64_t gaps = (reader.position() - size_t{count} * (width + 1)) << rice;
  for (size_t i = SumLowGroups(bytes, count, width, gaps); i < count; ++i)
    gaps += FieldAt(bytes, i, width) / 2;
  if (gaps + count > size) return OutsideBlock();
  if (!reader.SkipPadding()) return Failed("its padding is not zero");
  return reader.position() / 8;
}

void ReadSplit(std::string_view code, uint32_t rice, std::span<uint32_t> entries) {
  const uint32_t width = rice + 1;
  const size_t start = entries.size() * width;
  // First each entry gets the sum of the high parts up to its own, which is the number of zeros
  // before its one.
  size_t bit = start;
  for (size_t i = ReadHighGroups(code, bit, entries); i < entries.size(); bit += 32) {
    for (auto word = static_cast<uint32_t>(BitReader(code, bit).Peek()); word != 0;
         word &= word - 1, ++i)
      entries[i] = static_cast<uint32_t>(bit + std::countr_zero(word) - start - i);
  }
  // `total` is twice the position that the low parts alone would give.
  auto total = static_cast<uint32_t>(-2);
  for (size_t i = JoinGroups(code, width, entries, total); i < entries.size(); ++i) {
    const uint32_t field = FieldAt(code, i, width);
    total += (field | 1) + 1;
    entries[i] = (entries[i] << width) + total + (field & 1);
  }
}

// The compiler vectorizes the loops that compute gaps, because no gap depends on another.
constexpr size_t kBatch = 256;

// Returns twice the gap, plus the sign.
uint32_t SignedGap(uint32_t entry, uint32_t previous) { return entry - (previous | 1) - 1; }
constexpr uint32_t kBeforeFirst = ~uint32_t{0};

template <typename Take>
HWY_INLINE void ForEachBatch(std::span<const uint32_t> entries, Take take) {
  std::array<uint32_t, kBatch> gaps;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (size_t first = 0; first < entries.size(); first += kBatch) {
    const size_t count = std::min(kBatch, entries.size() - first);
    const uint32_t* own = entries.data() + first;
    gaps[0] = SignedGap(own[0], first > 0 ? own[-1] : kBeforeFirst);
    for (size_t i = 1; i < count; ++i) gaps[i] = SignedGap(own[i], own[i - 1]);
    take(std::span<const uint32_t>(gaps.data(), count));
  }
}

// Writes `kAtOnce` fields with each call of the writer.
template <size_t kAtOnce>
HWY_INLINE void WriteFields(std::span<const uint32_t> gaps, uint32_t width, BitWriter& writer) {
  const uint32_t mask = (1U << width) - 1;
  size_t i = 0;
  for (; i + kAtOnce <= gaps.size(); i += kAtOnce) {
    uint64_t bits = 0;
    for (size_t j = kAtOnce; j-- > 0;) bits = bits << width | (gaps[i + j] & mask);
    writer.Write(bits, kAtOnce * width);
  }
  for (; i < gaps.size(); ++i) writer.Write(gaps[i] & mask, width);
}

HWY_INLINE void WriteHighs(std::span<const uint32_t> gaps, uint32_t width, BitWriter& writer) {
  const auto write_each = [&](std::span<const uint32_t> some) {
    for (const uint32_t gap : some) {
      writer.SkipZeros(gap >> width);
      writer.Write(1, 1);
    }
  };
  size_t i = 0;
  for (; i + kGroup <= gaps.size(); i += kGroup) {
    uint64_t bits = 0;
    uint32_t length = 0;
    for (size_t j = 0; j < kGroup; ++j) {
      length += gaps[i + j] >> width;
      bits |= uint64_t{1} << (length + j) % 64;
    }
    length += kGroup;
    length <= BitWriter::kMostBits ? writer.Write(bits, length)
                                   : write_each(gaps.subspan(i, kGroup));
  }
  write_each(gaps.subspan(i));
}

void WriteSplit(std::span<const uint32_t> entries, uint32_t rice, char* out) {
  const uint32_t width = rice + 1;
  BitWriter writer(out);
  ForEachBatch(entries, [&](std::span<const uint32_t> gaps) HWY_ATTR {
    if (8 * width <= BitWriter::kMostBits) return WriteFields<8>(gaps, width, writer);
    if (4 * width <= BitWriter::kMostBits) return WriteFields<4>(gaps, width, writer);
    WriteFields<2>(gaps, width, writer);
  });
  ForEachBatch(entries,
               [&](std::span<const uint32_t> gaps) HWY_ATTR { WriteHighs(gaps, width, writer); });
}

void SumHighPartsFor(std::span<const uint32_t> entries, uint32_t first, uint32_t* sums) {
  std::array<uint32_t, kRicesTried> own{};
  ForEachBatch(entries, [&](std::span<const uint32_t> gaps) HWY_ATTR {
    for (const uint32_t gap : gaps) {
      for (uint32_t i = 0; i < kRicesTried; ++i) own[i] += gap >> (first + 1) >> i;
    }
  });
  std::ranges::copy(own, sums);
}

void SplitCodeFor(EntryCode& code) { code = {WriteSplit, CheckSplit, ReadSplit}; }

}  // namespace
}  // namespace weir::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weir {

HWY_EXPORT(SplitCodeFor);
HWY_EXPORT(SumHighPartsFor);

EntryCode SplitCode() {
  EntryCode code{};
  HWY_DYNAMIC_DISPATCH(SplitCodeFor)(code);
  return code;
}

std::array<uint32_t, kRicesTried> SumHighParts(std::span<const uint32_t> entries, uint32_t first) {
  std::array<uint32_t, kRicesTried> sums{};
  HWY_DYNAMIC_DISPATCH(SumHighPartsFor)(entries, first, sums.data());
  return sums;
}

}  // namespace weir
#endif
