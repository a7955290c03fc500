#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weir {

enum class ElementType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64, kF16, kF32, kF64 };
size_t ElementBytes(ElementType type);

// A file's numbers: in the file's own type, row-major, in this machine's byte order.
// The first dimension counts rows, and the others are flattened.
struct Array {
  std::string path;
  ElementType type = ElementType::kU8;
  int64_t rows = 0;
  int64_t width = 0;
  std::shared_ptr<const char> data;
  bool mapped = false;  // from a file

  size_t bytes() const { return rows * width * ElementBytes(type); }

  // As floats. A float64 beyond float32's range becomes infinite.
  void ReadRow(int64_t row, float* out) const {
    ReadPart(row, 0, {out, static_cast<size_t>(width)});
  }
  void ReadPart(int64_t row, int64_t first_column, std::span<float> out) const;

  // Where it may be, ask for a batch's rows first: the disk then reads them at once, and no others.
  bool MayBeOnDisk() const;
  void Prefetch(int64_t row) const;
};

Array FloatArray(std::span<const float> values, int64_t width);

}  // namespace weir
