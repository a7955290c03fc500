#pragma once

#include <cstddef>
#include <functional>

// The function that the fake libnccl.so.2 calls to sum in place. The test sets it.
std::function<void(void* values, size_t count, bool bf16, void* stream)>& FakeNcclSum();
