#include "gpu/cuda_layers.h"

#include <cublas_v2.h>

#include <array>

namespace weir {
namespace {

// cuBLAS is column-major, so it sees each of our matrices transposed. Every product below is
// therefore the transpose of its formula in LayerKernels.
class CudaLayers final : public LayerKernels {
 public:
  CudaLayers(CudaDevice& device, cublasHandle_t handle, bool tensor_cores,
             DeviceArray<Score> partial_scores)
      : device_(device),
        handle_(handle, cublasDestroy),
        tensor_cores_(tensor_cores),
        partial_scores_(std::move(partial_scores)) {}

  void Dense(DenseShape shape, const float* x, const float* weights, const float* bias,
             Activation activation, float* y) override {
    Multiply(CUBLAS_OP_T, CUBLAS_OP_N, shape.units, shape.rows, shape.inputs, weights, x, y,
             shape.precision);
    LaunchActivate(activation, shape.rows * shape.units, y, bias, shape.units, y);
  }

  std::optional<double> DenseWeightGradient(DenseShape shape, const float* x, const float* dy,
                                            float* d_weights, float* d_bias) override {
    Multiply(CUBLAS_OP_N, CUBLAS_OP_T, shape.inputs, shape.units, shape.rows, x, dy, d_weights,
             shape.precision);
    LaunchColumnSums(shape.rows, shape.units, dy, d_bias);
    return std::nullopt;
  }

  void DenseInputGradient(DenseShape shape, const float* dy, const float* weights,
                          float* dx) override {
    Multiply(CUBLAS_OP_N, CUBLAS_OP_N, shape.inputs, shape.rows, shape.units, weights, dy, dx,
             shape.precision);
  }

  void Activate(Activation activation, int64_t count, const float* x, float* y) override {
    LaunchActivate(activation, count, x, nullptr, 1, y);
  }

  void ActivationGradient(Activation activation, int64_t count, const float* y,
                          float* gradient) override {
    LaunchActivationGradient(activation, count, y, gradient);
  }

  void Dropout(DropoutMask mask, int64_t count, const float* x, float* y) override {
    LaunchDropout(mask, count, x, y);
  }

  void ScoreOutputs(Loss loss, int64_t rows, int64_t width, const float* outputs,
                    const float* targets, float* gradient, Score* score) override {
    LaunchScore(loss, rows, width, outputs, targets, gradient, partial_scores_.get(), score);
  }

 private:
  // c (m x n) = op(a) (m x k) op(b) (k x n), all column-major without gaps.
  void Multiply(cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
                const float* a, const float* b, float* c, Precision precision) {
    constexpr std::array kComputeTypes = {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
                                          CUBLAS_COMPUTE_32F_FAST_16BF};
    const cublasComputeType_t compute =
        kComputeTypes[tensor_cores_ ? static_cast<size_t>(precision) : 0];
    const float one = 1;
    const float zero = 0;
    const auto side = [](int64_t value) { return static_cast<int>(value); };
    const cublasStatus_t status = cublasGemmEx(
        handle_.get(), op_a, op_b, side(m), side(n), side(k), &one, a, CUDA_R_32F,
        side(op_a == CUBLAS_OP_N ? m : k), b, CUDA_R_32F, side(op_b == CUBLAS_OP_N ? k : n), &zero,
        c, CUDA_R_32F, side(m), compute, CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS) {
      device_.Fail(
          Failed("a product of {} x {} x {} failed: {}", m, n, k, cublasGetStatusString(status)));
    }
  }

  CudaDevice& device_;
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle_;
  bool tensor_cores_;
  DeviceArray<Score> partial_scores_;
};

}  // namespace

StatusOr<std::unique_ptr<LayerKernels>> OpenCudaLayers(CudaDevice& device, bool tensor_cores) {
  WEIR_ASSIGN(DeviceArray<Score> partial_scores, device.Allocate<Score>(kMaxPartialScores));
  cublasHandle_t handle = nullptr;
  if (const cublasStatus_t status = cublasCreate(&handle); status != CUBLAS_STATUS_SUCCESS) {
    return Failed("cannot start cuBLAS: {}", cublasGetStatusString(status));
  }
  return std::make_unique<CudaLayers>(device, handle, tensor_cores, std::move(partial_scores));
}

}  // namespace weir
