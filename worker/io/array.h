#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace weir {

enum class ElementType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64, kF16, kF32, kF64 };
size_t ElementBytes(ElementType type);

// The numbers of a data file, as a row-major matrix. They keep the file's element type and have
// this machine's byte order. The file's first dimension counts the rows, and the others are
// flattened into `width`. Copies share the data.
struct Array {
  std::string path;
  ElementType type = ElementType::kU8;
  int64_t rows = 0;
  int64_t width = 0;
  std::shared_ptr<const char> data;
  bool mapped = false;  // whether `data` is a memory-mapped file

  size_t bytes() const { return rows * width * ElementBytes(type); }

  // These convert a row, or a part of one, to floats. A float64 that is beyond the range of float32
  // becomes infinite.
  void ReadRow(int64_t row, float* out) const {
    ReadPart(row, 0, {out, static_cast<size_t>(width)});
  }
  void ReadPart(int64_t row, int64_t first_column, std::span<float> out) const;

  // Whether the array is mapped and too large to stay in memory. If it is, call Prefetch for all of
  // a batch's rows before reading any. The disk then reads those rows together, and no others.
  bool MayBeOnDisk() const;
  void Prefetch(int64_t row) const;
};

// Returns an array that owns a copy of `values`, in rows of `width`.
Array FloatArray(std::span<const float> values, int64_t width);

}  // namespace weir
