#include "worker/io/array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "common/base/process.h"

namespace weir {
namespace {

// An IEEE 754 half-precision number.
struct Half {
  uint16_t bits;

  explicit operator float() const {
    const int exponent = bits >> 10 & 0x1f;
    const int fraction = bits & 0x3ff;
    float value = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                : std::ldexp(static_cast<float>(fraction + 0x400), exponent - 25);
    if (exponent == 0x1f) {
      value = fraction == 0 ? std::numeric_limits<float>::infinity()
                            : std::numeric_limits<float>::quiet_NaN();
    }
    return bits >> 15 != 0 ? -value : value;
  }
};

struct Conversion {
  size_t bytes;
  void (*convert)(const char* in, int64_t count, float* out);
};

template <typename T>
constexpr Conversion From() {
  return {sizeof(T), [](const char* in, int64_t count, float* out) {
            const T* values = reinterpret_cast<const T*>(in);
            for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(values[i]);
          }};
}

// The entries are in the order of ElementType.
constexpr std::array kConversions = {From<uint8_t>(),  From<int8_t>(),   From<uint16_t>(),
                                     From<int16_t>(),  From<uint32_t>(), From<int32_t>(),
                                     From<uint64_t>(), From<int64_t>(),  From<Half>(),
                                     From<float>(),    From<double>()};

}  // namespace

size_t ElementBytes(ElementType type) { return kConversions[static_cast<size_t>(type)].bytes; }

void Array::ReadPart(int64_t row, int64_t first_column, std::span<float> out) const {
  const Conversion& conversion = kConversions[static_cast<size_t>(type)];
  conversion.convert(data.get() + (row * width + first_column) * conversion.bytes, std::ssize(out),
                     out.data());
}

bool Array::MayBeOnDisk() const {
  return mapped && std::cmp_greater(bytes(), MachineMemoryBytes() / 4);
}

void Array::Prefetch(int64_t row) const {
  const size_t row_bytes = width * ElementBytes(type);
  const size_t begin = row * row_bytes;
  const size_t into_page = begin % getpagesize();
  madvise(const_cast<char*>(data.get()) + begin - into_page, row_bytes + into_page, MADV_WILLNEED);
}

Array FloatArray(std::span<const float> values, int64_t width) {
  const auto copy = std::make_shared<std::vector<float>>(values.begin(), values.end());
  return {.type = ElementType::kF32,
          .rows = std::ssize(values) / width,
          .width = width,
          .data = {copy, reinterpret_cast<const char*>(copy->data())}};
}

}  // namespace weir
