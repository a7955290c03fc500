// Declares CUDA's built-ins, so that clang-tidy can read kernels as C++. Nothing is compiled with
// it.
#pragma once
#pragma clang system_header

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <cmath>

#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(threads)

void __syncthreads();
unsigned __ballot_sync(unsigned mask, bool predicate);
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance);
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask);
unsigned atomicAdd(unsigned* address, unsigned value);
int __ffs(int value);
int __popc(unsigned value);
unsigned __float_as_uint(float value);
float __uint_as_float(unsigned value);
