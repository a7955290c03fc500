// Writes and reads streams of bits, with the least significant bit of each byte first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace weir {

static_assert(std::endian::native == std::endian::little,
              "the wire and the files are little-endian");

// Writes bits into zeroed memory, which must extend kSlackBytes past the last bit.
class BitWriter {
 public:
  static constexpr size_t kSlackBytes = 8;
  static constexpr uint32_t kMostBits = 56;

  explicit BitWriter(char* zeroed) : out_(zeroed) {}

  void SkipZeros(uint32_t count) {
    used_ += count;
    // Write has already stored the pending bits, and the skipped memory is already zero.
    pending_ &= -static_cast<uint64_t>(used_ < 8);
    out_ += used_ / 8;
    used_ %= 8;
  }

  // Writes the low `count` bits of `bits`, at most kMostBits. The higher bits must be zero.
  void Write(uint64_t bits, uint32_t count) {
    pending_ |= bits << used_;
    used_ += count;
    std::memcpy(out_, &pending_, sizeof(pending_));
    out_ += used_ / 8;
    pending_ >>= used_ & ~7U;
    used_ %= 8;
  }

 private:
  char* out_;
  uint64_t pending_ = 0;
  uint32_t used_ = 0;
};

// Reads bits. Past the end it returns zeros and touches no memory, and overrun() becomes true.
class BitReader {
 public:
  static constexpr int kPeekBits = 56;

  explicit BitReader(std::string_view bytes, size_t position = 0)
      : bytes_(bytes), position_(position) {}

  // Returns the next bits without consuming them. At least the low kPeekBits are valid.
  uint64_t Peek() const {
    const size_t at = position_ / 8;
    uint64_t word = 0;
    if (at + sizeof(word) <= bytes_.size()) {
      std::memcpy(&word, bytes_.data() + at, sizeof(word));
    } else if (at < bytes_.size()) {
      std::memcpy(&word, bytes_.data() + at, bytes_.size() - at);
    }
    return word >> (position_ % 8);
  }
  void Skip(size_t count) { position_ += count; }
  // Moves to the start of the next byte. Returns whether the bits on the way were zero.
  bool SkipPadding() {
    const size_t padding = -position_ % 8;
    const bool zero = (Peek() & ((1U << padding) - 1)) == 0;
    Skip(padding);
    return zero;
  }

  size_t position() const { return position_; }
  bool overrun() const { return position_ > 8 * bytes_.size(); }

 private:
  std::string_view bytes_;
  size_t position_;
};

}  // namespace weir
