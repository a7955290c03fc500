#include "gpu/cuda_layers.h"

#include <cublas_v2.h>

#include <algorithm>

namespace weir {
namespace {

// cuBLAS is column-major, so it sees each row-major matrix transposed. Every product below is
// therefore the transpose of its formula in LayerKernels.
class CudaLayers final : public LayerKernels {
 public:
  CudaLayers(CudaDevice& device, cublasHandle_t handle, bool tensor_cores, int64_t scratch_values,
             DeviceArray<Score> partial_scores)
      : device_(device),
        handle_(handle, cublasDestroy),
        tensor_cores_(tensor_cores),
        scratch_values_(scratch_values),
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

  void ReserveConv(ConvShape shape) override {
    const int64_t values = RowsAtOnce(shape) * (shape.taps() + shape.filters) * shape.positions();
    if (values <= reserved_values_) return;
    StatusOr<DeviceArray<float>> scratch = device_.Allocate<float>(values);
    if (!scratch.ok()) return device_.Fail(scratch.status());
    scratch_ = *std::move(scratch);
    reserved_values_ = values;
  }

  void Conv(ConvShape shape, const float* x, const float* weights, const float* bias,
            Activation activation, float* y) override {
    ForEachPart(shape, [&](const Part& part) {
      LaunchUnfold(part.shape, x + part.input, part.taps);
      Multiply(CUBLAS_OP_N, CUBLAS_OP_N, part.columns, shape.filters, shape.taps(), part.taps,
               weights, part.filters, shape.precision);
      LaunchOutputsFromMatrix(part.shape, part.filters, bias, activation, y + part.output);
    });
  }

  void ConvWeightGradient(ConvShape shape, const float* x, const float* dy, float* d_weights,
                          float* d_bias) override {
    ForEachPart(shape, [&](const Part& part) {
      LaunchUnfold(part.shape, x + part.input, part.taps);
      LaunchOutputsToMatrix(part.shape, dy + part.output, part.filters);
      Multiply(CUBLAS_OP_T, CUBLAS_OP_N, shape.taps(), shape.filters, part.columns, part.taps,
               part.filters, d_weights, shape.precision, /*add=*/part.input > 0);
    });
    LaunchFilterSums(shape, dy, d_bias);
  }

  void ConvInputGradient(ConvShape shape, const float* dy, const float* weights,
                         float* dx) override {
    ForEachPart(shape, [&](const Part& part) {
      LaunchOutputsToMatrix(part.shape, dy + part.output, part.filters);
      Multiply(CUBLAS_OP_N, CUBLAS_OP_T, part.columns, shape.taps(), shape.filters, part.filters,
               weights, part.taps, shape.precision);
      LaunchFold(part.shape, part.taps, dx + part.input);
    });
  }

  void MaxPool(PoolShape shape, const float* x, float* y) override { LaunchMaxPool(shape, x, y); }

  void MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) override {
    LaunchMaxPoolGradient(shape, x, dy, dx);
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
  int64_t RowsAtOnce(const ConvShape& shape) const {
    const int64_t row_values = (shape.taps() + shape.filters) * shape.positions();
    return std::clamp<int64_t>(scratch_values_ / row_values, 1, shape.rows);
  }

  // Some of a batch's samples, with scratch memory for the two matrices of their convolution.
  struct Part {
    ConvShape shape;
    int64_t columns;  // of both matrices: rows x positions
    int64_t input;    // the offset of the part's first sample in x and dx
    // `output` is the same offset in y and dy. `taps` is the unfolded input, [taps, columns], and
    // `filters` is the output, [filters, columns].
    int64_t output;
    float* taps;
    float* filters;
  };

  // Calls `work` for consecutive parts of the batch, each small enough for the scratch memory.
  template <typename Work>
  void ForEachPart(ConvShape whole, Work work) {
    ConvShape shape = whole;
    for (int64_t row = 0; row < whole.rows; row += shape.rows) {
      shape.rows = std::min(RowsAtOnce(whole), whole.rows - row);
      const int64_t columns = shape.rows * shape.positions();
      Require((shape.taps() + shape.filters) * columns <= reserved_values_,
              "a convolution is reserved");
      work(Part{shape, columns, row * shape.channels * shape.length,
                row * shape.filters * shape.positions(), scratch_.get(),
                scratch_.get() + shape.taps() * columns});
    }
  }

  struct Factors {
    const void* a = nullptr;
    const void* b = nullptr;
    cudaDataType type = CUDA_R_32F;
  };

  // Copies both factors as bfloat16, because cuBLAS multiplies float32 arrays in TF32 at best. The
  // scratch memory grows during the first step.
  Factors Narrow(const float* a, int64_t a_count, const float* b, int64_t b_count) {
    constexpr int64_t kAlignment = 128;  // values; tensor cores are fastest on aligned arrays
    const int64_t b_at = (a_count + kAlignment - 1) / kAlignment * kAlignment;
    if (b_at + b_count > narrowed_values_) {
      device_.Fail(device_.Wait());  // earlier products may still read the old memory
      narrowed_ = nullptr;
      narrowed_values_ = 0;
      StatusOr<DeviceArray<uint16_t>> memory = device_.Allocate<uint16_t>(b_at + b_count);
      device_.Fail(memory.status());
      if (!memory.ok()) return {};
      narrowed_ = *std::move(memory);
      narrowed_values_ = b_at + b_count;
    }
    LaunchNarrow(narrowed_.get(), a, a_count, 1, nullptr);
    LaunchNarrow(narrowed_.get() + b_at, b, b_count, 1, nullptr);
    return {narrowed_.get(), narrowed_.get() + b_at, CUDA_R_16BF};
  }

  // Computes c = op(a) op(b), or adds the product to c if `add` is set. op(a) is m x k, op(b) is k
  // x n, and c is m x n. All are contiguous and column-major.
  void Multiply(cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
                const float* a, const float* b, float* c, Precision precision, bool add = false) {
    if (!tensor_cores_) precision = Precision::kFloat32;
    const cublasComputeType_t compute =
        precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    const Factors factors =
        precision == Precision::kBf16 ? Narrow(a, m * k, b, k * n) : Factors{a, b, CUDA_R_32F};
    if (!device_.ok()) return;
    const float one = 1;
    const float kept = add ? 1 : 0;
    const auto side = [](int64_t value) { return static_cast<int>(value); };
    const cublasStatus_t status =
        cublasGemmEx(handle_.get(), op_a, op_b, side(m), side(n), side(k), &one, factors.a,
                     factors.type, side(op_a == CUBLAS_OP_N ? m : k), factors.b, factors.type,
                     side(op_b == CUBLAS_OP_N ? k : n), &kept, c, CUDA_R_32F, side(m), compute,
                     CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS) {
      device_.Fail(
          Failed("a product of {} x {} x {} failed: {}", m, n, k, cublasGetStatusString(status)));
    }
  }

  CudaDevice& device_;
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle_;
  bool tensor_cores_;
  int64_t scratch_values_;
  DeviceArray<float> scratch_;
  int64_t reserved_values_ = 0;
  DeviceArray<uint16_t> narrowed_;
  int64_t narrowed_values_ = 0;
  DeviceArray<Score> partial_scores_;
};

}  // namespace

StatusOr<std::unique_ptr<LayerKernels>> OpenCudaLayers(CudaDevice& device, bool tensor_cores,
                                                       int64_t scratch_values) {
  WEIR_ASSIGN(DeviceArray<Score> partial_scores, device.Allocate<Score>(kMaxPartialScores));
  cublasHandle_t handle = nullptr;
  if (const cublasStatus_t status = cublasCreate(&handle); status != CUBLAS_STATUS_SUCCESS) {
    return Failed("cannot start cuBLAS: {}", cublasGetStatusString(status));
  }
  return std::make_unique<CudaLayers>(device, handle, tensor_cores, scratch_values,
                                      std::move(partial_scores));
}

}  // namespace weir
