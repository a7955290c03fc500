#include "worker/cpu/cpu_layers.h"

#include <algorithm>
#include <cmath>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/params/device/cpu_device.h"
#include "common/params/device/cpu_passes.h"
#include "worker/cpu/bf16_products.h"
#include "worker/cpu/convolution.h"
#include "worker/cpu/dense_products.h"
#include "worker/cpu/layer_passes.h"
#include "worker/cpu/sparse_products.h"

namespace weir {
namespace {

// Returns the row's loss, and writes the gradient times `scale` unless `gradient` is null.
double CrossEntropy(std::span<const float> logits, size_t label, float scale, float* gradient) {
  const float most = std::ranges::max(logits);
  double sum = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    const float weight = std::exp(logits[i] - most);
    sum += weight;
    if (gradient != nullptr) gradient[i] = weight;
  }
  if (gradient != nullptr) {
    const auto factor = static_cast<float>(scale / sum);
    for (size_t i = 0; i < logits.size(); ++i) gradient[i] *= factor;
    gradient[label] -= scale;
  }
  return std::log(sum) - (logits[label] - most);
}

double MeanSquaredError(std::span<const float> outputs, const float* targets, float scale,
                        float* gradient) {
  const auto width = static_cast<float>(outputs.size());
  double sum = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const float error = outputs[i] - targets[i];
    sum += double{error} * error;
    if (gradient != nullptr) gradient[i] = 2 * scale / width * error;
  }
  return sum / width;
}

class CpuLayers final : public LayerKernels {
 public:
  explicit CpuLayers(ThreadPool& pool)
      : pool_(pool), dense_(pool), sparse_(pool), convolutions_(pool) {
    if (Bf16Products::Native()) bf16_.emplace(pool);
  }

  void Dense(DenseShape shape, const float* x, const float* weights, const float* bias,
             Activation activation, float* y) override {
    const auto [rows, inputs, units, precision] = shape;
    Multiply({rows, units, inputs, {x, inputs}, {weights, inputs, true}, y, units}, precision);
    ForTiles(rows, kTileValues / units + 1, [&](int64_t first, int64_t count) {
      for (int64_t row = first; row < first + count; ++row) {
        float* values = y + row * shape.units;
        ActivateValues(activation, shape.units, values, bias, values);
      }
    });
  }

  std::optional<double> DenseWeightGradient(DenseShape shape, const float* x, const float* dy,
                                            float* d_weights, float* d_bias) override {
    const auto [rows, inputs, units, precision] = shape;
    const std::optional<double> squares = Multiply(
        {units, inputs, rows, {dy, units, true}, {x, inputs}, d_weights, inputs}, precision);
    ForTiles(units, 8 * kTileSide, [&](int64_t unit, int64_t count) {
      std::fill_n(d_bias + unit, count, 0.0F);
      for (int64_t row = 0; row < shape.rows; ++row)
        AddValues({dy + row * shape.units + unit, static_cast<size_t>(count)}, 1, d_bias + unit);
    });
    return squares;
  }

  void DenseInputGradient(DenseShape shape, const float* dy, const float* weights,
                          float* dx) override {
    const auto [rows, inputs, units, precision] = shape;
    Multiply({rows, inputs, units, {dy, units}, {weights, inputs}, dx, inputs}, precision);
  }

  void ReserveConv(ConvShape /*shape*/) override {}

  void Conv(ConvShape shape, const float* x, const float* weights, const float* bias,
            Activation activation, float* y) override {
    convolutions_.Forward(shape, x, weights, bias, activation, y);
  }

  void ConvWeightGradient(ConvShape shape, const float* x, const float* dy, float* d_weights,
                          float* d_bias) override {
    convolutions_.WeightGradient(shape, x, dy, d_weights, d_bias);
  }

  void ConvInputGradient(ConvShape shape, const float* dy, const float* weights,
                         float* dx) override {
    convolutions_.InputGradient(shape, dy, weights, dx);
  }

  void MaxPool(PoolShape shape, const float* x, float* y) override {
    convolutions_.MaxPool(shape, x, y);
  }

  void MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) override {
    convolutions_.MaxPoolGradient(shape, x, dy, dx);
  }

  void Activate(Activation activation, int64_t count, const float* x, float* y) override {
    ForTiles(count, kTileValues, [&](int64_t at, int64_t size) {
      ActivateValues(activation, size, x + at, nullptr, y + at);
    });
  }

  void ActivationGradient(Activation activation, int64_t count, const float* y,
                          float* gradient) override {
    ForTiles(count, kTileValues, [&](int64_t at, int64_t size) {
      MultiplyBySlope(activation, size, y + at, gradient + at);
    });
  }

  void Dropout(DropoutMask mask, int64_t count, const float* x, float* y) override {
    const std::array factors = {1 / (1 - mask.rate), 0.0F};  // a branch would often be mispredicted
    ForTiles(count, kTileValues, [&](int64_t at, int64_t size) {
      for (int64_t i = at; i < at + size; ++i) {
        y[i] = x[i] * factors[RandomUnit(mask.key, mask.first + i) < mask.rate ? 1 : 0];
      }
    });
  }

  void ScoreOutputs(Loss loss, int64_t rows, int64_t width, const float* outputs,
                    const float* targets, float* gradient, Score* score) override {
    const float scale = 1 / static_cast<float>(rows);
    row_scores_.assign(rows, {});
    ForTiles(rows, kTileValues / width + 1, [&](int64_t first, int64_t count) {
      for (int64_t row = first; row < first + count; ++row) {
        const std::span values(outputs + row * width, width);
        float* slope = gradient != nullptr ? gradient + row * width : nullptr;
        if (loss == Loss::kMeanSquaredError) {
          row_scores_[row].loss = MeanSquaredError(values, targets + row * width, scale, slope);
          continue;
        }
        const auto label = static_cast<int64_t>(targets[row]);
        const bool correct = std::ranges::max_element(values) - values.begin() == label;
        row_scores_[row] = {CrossEntropy(values, label, scale, slope), correct ? 1.0 : 0.0};
      }
    });
    *score = {};
    for (const Score& row : row_scores_)
      *score = {score->loss + row.loss, score->correct + row.correct};
  }

 private:
  // Returns the sum of the result's squares if that costs little, which it does with sparse
  // products.
  std::optional<double> Multiply(const Product& product, Precision precision) {
    if (precision == Precision::kBf16 && bf16_) {
      bf16_->Multiply(product);
      return std::nullopt;
    }
    if (precision == Precision::kBf16 && !std::exchange(warned_, true))
      LogWarning("training.precision: this CPU has no bfloat16 products, so it uses float32");
    const int64_t columns = SparseProducts::Columns(product);
    const Product rest = product.Columns(columns, product.n - columns);
    if (rest.n > 0) dense_.Multiply(rest);
    if (columns == 0) return std::nullopt;
    double squares = 0;
    for (int64_t row = 0; rest.n > 0 && row < rest.m; ++row)
      squares += SumSquares({rest.c + row * rest.c_stride, static_cast<size_t>(rest.n)});
    return squares + sparse_.Multiply(product.Columns(0, columns));
  }

  void ForTiles(int64_t total, int64_t tile, absl::FunctionRef<void(int64_t, int64_t)> work) {
    weir::ForTiles(pool_, total, tile, [&](int64_t at, int64_t count, size_t) { work(at, count); });
  }

  ThreadPool& pool_;
  DenseProducts dense_;
  SparseProducts sparse_;
  Convolutions convolutions_;
  std::optional<Bf16Products> bf16_;
  bool warned_ = false;
  std::vector<Score> row_scores_;
};

}  // namespace

TrainingDevice OpenCpu(int threads) {
  auto device = std::make_unique<CpuDevice>(threads);
  auto layers = std::make_unique<CpuLayers>(device->pool());
  return {std::move(device), std::move(layers)};
}

}  // namespace weir
