// Parses the most common numbers without a branch that depends on their length or sign. A general
// parser spends most of its time on mispredicting those branches.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace weir {

// ParseQuickly may read this many bytes from the start of a cell, however short the cell is.
inline constexpr ptrdiff_t kQuickNumberReach = 48;

#ifdef __SSE2__

// Accepts an optional minus, 1 to 8 digits, and optionally `mark` and up to 16 more digits, if the
// delimiter or `end` follows them. Sets `out` to the number, rounded to float64 and then to
// float32, and returns the end of the cell.
//
// Returns null for any other cell, and for the few numbers whose rounding it cannot be sure of.
inline const char* ParseQuickly(const char* at, const char* end, char delimiter, char mark,
                                float& out) {
  const auto load = [](const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
  };
  const auto bits_of = [&](auto test) {
    return static_cast<uint32_t>(_mm_movemask_epi8(test(load(at)))) |
           static_cast<uint32_t>(_mm_movemask_epi8(test(load(at + 16)))) << 16;
  };
  const uint32_t delimiters =
      bits_of([&](__m128i text) { return _mm_cmpeq_epi8(text, _mm_set1_epi8(delimiter)); });
  const uint32_t digits = bits_of([](__m128i text) {
    return _mm_and_si128(_mm_cmpgt_epi8(text, _mm_set1_epi8('0' - 1)),
                         _mm_cmplt_epi8(text, _mm_set1_epi8('9' + 1)));
  });
  const uint32_t length = std::countr_zero(delimiters | 1U << std::min<ptrdiff_t>(end - at, 31));
  const uint32_t minus = *at == '-' ? 1 : 0;
  const uint32_t others = ~digits & ~minus & ((1U << length) - 1);
  const uint32_t point = std::countr_zero(others | 1U << length);
  const uint32_t has_mark = (others + INT32_MAX) >> 31;  // GCC would branch on a comparison
  const uint32_t decimals = length - point - has_mark;
  const uint32_t marked = static_cast<uint32_t>(at[point] == mark) << point;
  if ((others & ~marked) != 0 || point - minus - 1 >= 8 || decimals > 16) return nullptr;

  // Neighbouring digits are joined into pairs, fours and eights.
  uint64_t whole = 0;
  std::memcpy(&whole, at + minus, sizeof(whole));
  whole = (whole << 8 * (8 - (point - minus))) & 0x0f0f0f0f0f0f0f0f;
  whole = (whole * 10 + (whole >> 8)) & 0x00ff00ff00ff00ff;
  whole = (whole * 100 + (whole >> 16)) & 0x0000ffff0000ffff;
  whole = (whole * 10000 + (whole >> 32)) & 0xffffffff;

  static constexpr std::array<char, 32> kKept = {15, 15, 15, 15, 15, 15, 15, 15,
                                                 15, 15, 15, 15, 15, 15, 15, 15};
  const __m128i fraction = _mm_and_si128(load(at + point + 1), load(&kKept[16 - decimals]));
  const __m128i pairs = _mm_srli_epi16(_mm_mullo_epi16(fraction, _mm_set1_epi16(10 << 8 | 1)), 8);
  const __m128i fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
  const __m128i eights =
      _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10000));
  const __m128d parts = _mm_cvtepi32_pd(eights) * _mm_set_pd(1e-16, 1e-8);
  const double value = static_cast<double>(static_cast<int64_t>(whole)) + (parts[0] + parts[1]);

  // `value` may be wrong by a few units in the last place. That changes the result only if it is
  // almost halfway between two floats.
  constexpr uint64_t kHalfway = uint64_t{1} << 28;
  constexpr uint64_t kDoubt = 16;
  const auto bits = std::bit_cast<uint64_t>(value);
  if ((bits + kHalfway + kDoubt) % (2 * kHalfway) <= 2 * kDoubt) return nullptr;
  out = static_cast<float>(std::bit_cast<double>(bits | uint64_t{minus} << 63));
  return at + length;
}

#else

inline const char* ParseQuickly(const char* /*at*/, const char* /*end*/, char /*delimiter*/,
                                char /*mark*/, float& /*out*/) {
  return nullptr;
}

#endif

}  // namespace weir
