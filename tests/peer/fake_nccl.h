#pragma once

#include <cstddef>
#include <functional>

// What the stand-in for libnccl.so.2 calls to sum in place.
std::function<void(void* values, size_t count, bool bf16, void* stream)>& FakeNcclSum();
