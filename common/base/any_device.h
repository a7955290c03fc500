// Marks a function that CUDA kernels call too.
#pragma once

#ifdef __CUDACC__
#define WEIR_ANY_DEVICE __host__ __device__
#else
#define WEIR_ANY_DEVICE
#endif
