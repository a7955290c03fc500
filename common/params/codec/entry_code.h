// The two codes for the entries of a sparse delta. An entry's gap is the number of positions
// skipped since the previous entry. Both codes write the gap's low `rice` bits as they are, its
// high part in unary, and a sign bit.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/status.h"

namespace weir {

inline constexpr uint32_t kMaxRice = 18;  // no gap in a block reaches 2^18

struct EntryCode {
  // Writes into zeroed memory, which must extend BitWriter::kSlackBytes past the code.
  void (*write)(std::span<const uint32_t> entries, uint32_t rice, char* out);
  // Checks the code of `count` entries at the start of untrusted bytes, and returns its length.
  StatusOr<size_t> (*check)(std::string_view bytes, uint32_t count, uint32_t rice, uint32_t size);
  // Reads a code that `check` has accepted.
  void (*read)(std::string_view code, uint32_t rice, std::span<uint32_t> entries);
};

EntryCode InterleavedCode();
EntryCode SplitCode();

// Returns the sums over all entries of gap >> (first + i), for each i.
inline constexpr uint32_t kRicesTried = 4;
std::array<uint32_t, kRicesTried> SumHighParts(std::span<const uint32_t> entries, uint32_t first);

inline Status EndsEarly() { return Failed("it ends early"); }
inline Status OutsideBlock() { return Failed("a position lies outside the block"); }

}  // namespace weir
