#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// Runs the code under test on one input, and aborts if that reveals a bug.
void Fuzz(std::string_view input);

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" inline __attribute__((used)) int LLVMFuzzerTestOneInput(const uint8_t* data,
                                                                   size_t size) {
  Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
