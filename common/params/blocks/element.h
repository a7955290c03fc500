// The element types of tensors. Blocks always hold float32, and ToElements converts that back to a
// tensor's own type.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weir {

// Returns the bytes of one element, or 0 for an unknown type. Types have their safetensors names.
size_t ElementBytes(std::string_view type);

// Returns whether an element of this type can be stored as its float32 value, or for a complex
// number as two. Elements of every type can instead be stored exactly, in limbs.
bool FitsFloats(std::string_view type);

// Returns the number of limbs in one element. A limb is a float32 whose value is a whole number,
// and the element's bits are the sum over i of limb[i] x 65536^i.
inline size_t LimbsOf(std::string_view type) { return (ElementBytes(type) + 1) / 2; }

// Returns the number of float32 values that store one element.
inline size_t FloatsPerElement(std::string_view type, bool exact) {
  return exact ? LimbsOf(type) : type == "C64" ? 2 : 1;
}

// Converts float32 bytes to elements of `type`, rounding to the nearest. The floats must be finite.
// They are limbs if `exact` is true, and values otherwise.
std::string ToElements(std::string floats, std::string_view type, bool exact);

}  // namespace weir
