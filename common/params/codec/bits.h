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

  explicit BitWriter(char* zeroed) : out_(zeroed) {}

  void SkipZeros(uint32_t count) {
    used_ += count;
    if (used_ < 32) return;
    // Write has already stored the pending bits, and the skipped memory is already zero.
    out_ += used_ / 8;
    used_ %= 8;
    pending_ = 0;
  }

  // Writes the low `count` bits of `bits`. `count` is at most 32, and the higher bits must be zero.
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

  explicit BitReader(std::string_view bytes) : bytes_(bytes) {}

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

  size_t position() const { return position_; }
  bool overrun() const { return position_ > 8 * bytes_.size(); }

 private:
  std::string_view bytes_;
  size_t position_ = 0;
};

}  // namespace weir
