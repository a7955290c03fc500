#include "common/params/blocks/element.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace weir {
namespace {

struct Type {
  std::string_view name;
  size_t bytes;
};

constexpr std::array kTypes = {
    Type{"F64", 8},     Type{"F32", 4},     Type{"F16", 2},  Type{"BF16", 2},
    Type{"F8_E4M3", 1}, Type{"F8_E5M2", 1}, Type{"I64", 8},  Type{"I32", 4},
    Type{"I16", 2},     Type{"I8", 1},      Type{"U64", 8},  Type{"U32", 4},
    Type{"U16", 2},     Type{"U8", 1},      Type{"BOOL", 1}, Type{"C64", 8}};

// Removes the `low` lowest bits, rounding to the nearest value and ties to even.
uint32_t RoundOff(uint32_t bits, int low) {
  return (bits + (1U << (low - 1)) - 1 + (bits >> low & 1)) >> low;
}

// Returns the bits of the nearest IEEE float16.
uint64_t HalfBits(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (size < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(size * 0x1p24F));
  constexpr uint32_t kBiasDifference = (127 - 15) << 10;
  constexpr uint32_t kInfinity = 0x7c00;
  return sign | std::min(RoundOff(std::bit_cast<uint32_t>(size), 13) - kBiasDifference, kInfinity);
}

uint64_t Bf16Bits(float value) { return RoundOff(std::bit_cast<uint32_t>(value), 16); }
uint64_t DoubleBits(float value) { return std::bit_cast<uint64_t>(double{value}); }
uint64_t LimbBits(float limb) { return std::llround(std::clamp(limb, -0x1p24F, 0x1p24F)); }

}  // namespace

size_t ElementBytes(std::string_view type) {
  const auto* found = std::ranges::find(kTypes, type, &Type::name);
  return found == kTypes.end() ? 0 : found->bytes;
}

bool FitsFloats(std::string_view type) {
  return type == "F32" || type == "BF16" || type == "F16" || type == "F64" || type == "C64";
}

std::string ToElements(std::string floats, std::string_view type, bool exact) {
  if ((type == "F32" || type == "C64") && !exact) return floats;
  const auto bits_of = exact            ? LimbBits
                       : type == "BF16" ? Bf16Bits
                       : type == "F16"  ? HalfBits
                                        : DoubleBits;
  const size_t bytes = ElementBytes(type);
  const size_t parts = exact ? LimbsOf(type) : 1;
  const bool is_bool = type == "BOOL";
  std::string elements(floats.size() / sizeof(float) / parts * bytes, '\0');
  const char* next = floats.data();
  for (size_t at = 0; at < elements.size(); at += bytes) {
    uint64_t bits = 0;
    for (size_t part = 0; part < parts; ++part, next += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, next, sizeof(value));
      bits += bits_of(value) << (16 * part);
    }
    if (is_bool) bits = static_cast<int64_t>(bits) > 0 ? 1 : 0;
    std::memcpy(&elements[at], &bits, bytes);
  }
  return elements;
}

}  // namespace weir
