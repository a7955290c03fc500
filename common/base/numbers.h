#pragma once

#include <cstdint>

namespace weir {

// Converts a count for use in floating-point arithmetic.
inline double Real(int64_t count) { return static_cast<double>(count); }

}  // namespace weir
