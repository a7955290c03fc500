#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// Aborts if the input shows a fault.
void Fuzz(std::string_view input);

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" inline __attribute__((used)) int LLVMFuzzerTestOneInput(const uint8_t* data,
                                                                   size_t size) {
  Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
