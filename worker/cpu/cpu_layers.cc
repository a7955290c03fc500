#include "worker/cpu/cpu_layers.h"

#include <dnnl.h>

#include <algorithm>
#include <cmath>

#include "common/base/random.h"
#include "common/device/cpu_device.h"
#include "common/device/cpu_passes.h"
#include "worker/cpu/layer_passes.h"

// From <omp.h>, which clang-tidy cannot parse in GCC's version.
extern "C" void omp_set_num_threads(int);  // NOLINT(readability-identifier-naming)

namespace weir {
namespace {

constexpr int64_t kTileSide = 128;
constexpr int64_t kTileValues = 32768;
constexpr int64_t kLeastTurnedRows = 32;
constexpr int64_t kLine = 16;  // floats in a cache line

// c = op(a) op(b), m x n, on this thread alone.
void Multiply(char op_a, char op_b, int64_t m, int64_t n, int64_t k, const float* a,
              int64_t a_stride, const float* b, int64_t b_stride, float* c, int64_t c_stride) {
  omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(op_a, op_b, m, n, k, 1, a, a_stride, b, b_stride, 0, c, c_stride);
  Require(status == dnnl_success, "oneDNN accepts our products");
}

template <typename T>
struct LineAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)
  static constexpr std::align_val_t kAlignment{kLine * sizeof(float)};
  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T), kAlignment)); }
  void deallocate(T* memory, size_t /*count*/) { operator delete(memory, kAlignment); }
};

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
  explicit CpuLayers(ThreadPool& pool) : pool_(pool) {}

  void Dense(DenseShape shape, const float* x, const float* weights, const float* bias,
             Activation activation, float* y) override {
    // oneDNN is a third faster at y^T = weights x^T than at x weights^T, which more than pays for
    // turning x and y, unless the batch is thin.
    const bool turned = shape.rows >= kLeastTurnedRows;
    const int64_t stride =
        (shape.rows + kLine - 1) / kLine * kLine | kLine;  // an odd number of lines
    if (turned) {
      turned_.resize(std::max<size_t>(turned_.size(), (shape.inputs + shape.units) * stride));
      ForTiles(shape.inputs, kTileSide, [&](int64_t input, int64_t inputs) {
        Transpose(shape.rows, inputs, x + input, shape.inputs, &turned_[input * stride], stride);
      });
    }
    ForTiles(shape.units, kTileSide, [&](int64_t unit, int64_t units) {
      const float* tile = weights + unit * shape.inputs;
      if (turned) {
        float* product = &turned_[(shape.inputs + unit) * stride];
        Multiply('N', 'N', units, shape.rows, shape.inputs, tile, shape.inputs, turned_.data(),
                 stride, product, stride);
        Transpose(units, shape.rows, product, stride, y + unit, shape.units);
      } else {
        Multiply('N', 'T', shape.rows, units, shape.inputs, x, shape.inputs, tile, shape.inputs,
                 y + unit, shape.units);
      }
      for (int64_t row = 0; row < shape.rows; ++row) {
        float* values = y + row * shape.units + unit;
        ActivateValues(activation, units, values, bias + unit, values);
      }
    });
  }

  void DenseWeightGradient(DenseShape shape, const float* x, const float* dy, float* d_weights,
                           float* d_bias) override {
    ForTiles(shape.units, kTileSide, [&](int64_t unit, int64_t units) {
      Multiply('T', 'N', units, shape.inputs, shape.rows, dy + unit, shape.units, x, shape.inputs,
               d_weights + unit * shape.inputs, shape.inputs);
      std::fill_n(d_bias + unit, units, 0.0F);
      for (int64_t row = 0; row < shape.rows; ++row) {
        AddValues({dy + row * shape.units + unit, static_cast<size_t>(units)}, 1, d_bias + unit);
      }
    });
  }

  void DenseInputGradient(DenseShape shape, const float* dy, const float* weights,
                          float* dx) override {
    ForTiles(shape.inputs, kTileSide, [&](int64_t input, int64_t inputs) {
      Multiply('N', 'N', shape.rows, inputs, shape.units, dy, shape.units, weights + input,
               shape.inputs, dx + input, shape.inputs);
    });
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
    const std::array factors = {1 / (1 - mask.rate), 0.0F};  // a branch here would be a coin toss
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
  // Calls work(first, count) for pieces of `tile` that cover `total`. A last piece of less than a
  // quarter joins the one before it, because thin products are slow.
  void ForTiles(int64_t total, int64_t tile, absl::FunctionRef<void(int64_t, int64_t)> work) {
    const int64_t tiles = std::max<int64_t>((total + tile * 3 / 4) / tile, 1);
    pool_.ForEach(tiles, [&](size_t index, size_t /*thread*/) {
      const int64_t first = static_cast<int64_t>(index) * tile;
      work(first, std::cmp_equal(index + 1, tiles) ? total - first : tile);
    });
  }

  ThreadPool& pool_;
  std::vector<float, LineAllocator<float>> turned_;
  std::vector<Score> row_scores_;
};

}  // namespace

TrainingDevice OpenCpu(int threads) {
  auto device = std::make_unique<CpuDevice>(threads);
  auto layers = std::make_unique<CpuLayers>(device->pool());
  return {std::move(device), std::move(layers)};
}

}  // namespace weir
