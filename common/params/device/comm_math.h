// The arithmetic that the CommStream of every device uses. A bfloat16 is the upper 16 bits of a
// float32.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/base/any_device.h"

namespace weir {

// Returns factor x value. A factor of 0 gives 0 even if the value is infinite or NaN.
WEIR_ANY_DEVICE inline float Scaled(float value, float factor) {
  return factor == 0 ? 0 : factor * value;
}

// Rounds to the nearest bfloat16, with ties to even. A NaN stays a NaN.
WEIR_ANY_DEVICE inline uint16_t ToBf16(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  const uint32_t rounded = (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  return static_cast<uint16_t>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
}

WEIR_ANY_DEVICE inline float FromBf16(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

}  // namespace weir
