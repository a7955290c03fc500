// WEIR_ANY_DEVICE marks a function that both host code and CUDA kernels call.
#pragma once

#ifdef __CUDACC__
#define WEIR_ANY_DEVICE __host__ __device__
#else
#define WEIR_ANY_DEVICE
#endif
