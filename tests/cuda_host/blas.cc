// Simulates cuBLAS's column-major matrix product on the default stream, with its argument checks.
#include <cublas_v2.h>

#include <algorithm>
#include <bit>

#include "tests/cuda_host/harness.h"

struct cublasContext {};  // NOLINT(readability-identifier-naming)

namespace {

// One operand of a product. `rows` and `columns` are its size after `op` is applied.
struct Matrix {
  const void* values;
  cudaDataType type;
  cublasOperation_t op;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  int64_t Index(int64_t row, int64_t column) const {
    return op == CUBLAS_OP_N ? row + column * leading : column + row * leading;
  }
  float At(int64_t row, int64_t column) const {
    if (type == CUDA_R_32F) return static_cast<const float*>(values)[Index(row, column)];
    return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(values)[Index(row, column)]}
                                << 16);
  }
  bool Valid() const {
    if (rows < 0 || columns < 0 ||
        leading < std::max<int64_t>(op == CUBLAS_OP_N ? rows : columns, 1))
      return false;
    return rows * columns == 0 ||
           weir::cuda_host::OnDevice(
               values, (Index(rows - 1, columns - 1) + 1) * (type == CUDA_R_32F ? 4 : 2));
  }
};

// Rounds an operand to the lowest precision that the compute type allows.
float Rounded(float value, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_32F) return value;
  constexpr uint32_t kUnit = 1U << 13;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + kUnit / 2) / kUnit * kUnit);
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  constexpr std::array kNames = {"CUBLAS_STATUS_SUCCESS", "CUBLAS_STATUS_NOT_INITIALIZED",
                                 "CUBLAS_STATUS_INVALID_VALUE"};
  return kNames.at(status);
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  cudaDeviceSynchronize();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const float* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const float* beta, float* c, cudaDataType /*c_type*/, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  const Matrix left{a, a_type, op_a, m, k, lda};
  const Matrix right{b, b_type, op_b, k, n, ldb};
  const Matrix result{c, CUDA_R_32F, CUBLAS_OP_N, m, n, ldc};
  if (a_type != b_type || !left.Valid() || !right.Valid() || !result.Valid())
    return CUBLAS_STATUS_INVALID_VALUE;
  weir::cuda_host::Enqueue(nullptr, [=, scale = *alpha, kept = *beta] {
    for (int column = 0; column < n; ++column) {
      for (int row = 0; row < m; ++row) {
        float sum = 0;
        for (int i = 0; i < k; ++i)
          sum += Rounded(left.At(row, i), compute) * Rounded(right.At(i, column), compute);
        float& out = c[result.Index(row, column)];
        out = kept == 0 ? scale * sum : scale * sum + kept * out;  // with beta 0, c is not read
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
