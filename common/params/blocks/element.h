// The types of a tensor's elements. Blocks always hold float32, and these turn it back.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weir {

// The size of a type as safetensors spells it, or 0 for one that Weir does not know.
size_t ElementBytes(std::string_view type);

// Whether an element can be held as its float32 value. Any can be held exactly, in limbs.
bool IsReal(std::string_view type);

// An exact element's bits are the sum of limb i x 65536^i, where each limb is a whole number.
inline size_t LimbsOf(std::string_view type) { return (ElementBytes(type) + 1) / 2; }

// Finite float32 values or limbs as elements of `type`, rounded to the nearest.
std::string ToElements(std::string floats, std::string_view type, bool exact);

}  // namespace weir
