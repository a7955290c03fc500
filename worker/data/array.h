#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

namespace weir {

enum class ElementType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64, kF16, kF32, kF64 };
size_t ElementBytes(ElementType type);

// A file's numbers in memory: in the file's own type, row-major, in this machine's byte order.
// The first dimension counts rows, and the others are flattened.
struct Array {
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };

  std::string path;
  ElementType type = ElementType::kU8;
  int64_t rows = 0;
  int64_t width = 0;
  std::unique_ptr<char, Free> data;

  size_t bytes() const { return rows * width * ElementBytes(type); }

  // Writes `width` floats. A float64 beyond float32's range becomes infinite.
  void ReadRow(int64_t row, float* out) const;
};

}  // namespace weir
