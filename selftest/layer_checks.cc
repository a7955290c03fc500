#include "selftest/layer_checks.h"

#include <numeric>

#include "common/base/random.h"
#include "common/params/model_file.h"
#include "selftest/generated_data.h"
#include "worker/train/network.h"

namespace weir {
namespace {

double PlainActivation(Activation activation, double x) {
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  return activation == Activation::kTanh ? std::tanh(x) : x;
}

// Calls term(input, weight, output) with the indices of each of a convolution's products.
void ForEachTerm(const ConvShape& shape,
                 const std::function<void(int64_t, int64_t, int64_t)>& term) {
  for (int64_t out = 0; out < shape.outputs(); ++out) {
    const int64_t position = out % shape.positions();
    const int64_t filter = out / shape.positions() % shape.filters;
    const int64_t row = out / shape.positions() / shape.filters;
    for (int64_t channel = 0; channel < shape.channels; ++channel) {
      for (int64_t k = 0; k < shape.kernel; ++k) {
        term((row * shape.channels + channel) * shape.length + position * shape.stride + k,
             (filter * shape.channels + channel) * shape.kernel + k, out);
      }
    }
  }
}

std::vector<double> PlainPool(const PoolShape& shape, std::span<const double> x) {
  std::vector<double> y;
  for (int64_t plane = 0; plane < shape.planes; ++plane) {
    for (int64_t at = 0; at + shape.size <= shape.length; at += shape.size)
      y.push_back(std::ranges::max(x.subspan(plane * shape.length + at, shape.size)));
  }
  return y;
}

// A reference model, which computes the mean loss in float64, one sample at a time.
struct PlainModel {
  ModelSpec spec;
  std::vector<std::vector<double>> tensors;
  uint64_t seed;

  std::vector<double> Outputs(std::vector<double> x, std::optional<int64_t> position) const {
    size_t tensor = 0;
    int64_t channels = 1;
    for (size_t i = 0; i < spec.layers.size(); ++i) {
      const Layer& layer = spec.layers[i];
      const int64_t length = std::ssize(x) / channels;
      if (layer.kind == LayerKind::kDense) channels = 1;
      if (layer.kind == LayerKind::kMaxPool1d) x = PlainPool({channels, length, layer.window}, x);
      if (layer.kind == LayerKind::kConv1d) {
        const ConvShape shape{1, channels, length, layer.units, layer.window, layer.stride};
        std::vector<double> y(shape.outputs());
        ForEachTerm(shape, [&](int64_t in, int64_t weight, int64_t out) {
          y[out] += x[in] * tensors[tensor][weight];
        });
        for (size_t at = 0; at < y.size(); ++at)
          y[at] += tensors[tensor + 1][at / shape.positions()];
        x = y;
        channels = layer.units;
        tensor += 2;
      }
      if (layer.kind == LayerKind::kDense) {
        std::vector<double> y = tensors[tensor + 1];
        for (size_t unit = 0; unit < y.size(); ++unit) {
          y[unit] += std::inner_product(x.begin(), x.end(), &tensors[tensor][unit * x.size()], 0.0);
        }
        x = y;
        tensor += 2;
      }
      for (size_t j = 0; j < x.size(); ++j) {
        x[j] = PlainActivation(layer.activation, x[j]);
        if (layer.kind != LayerKind::kDropout || !position) continue;
        const float draw =
            RandomUnit(RandomKey(seed, RandomUse::kDropout, i), *position * x.size() + j);
        x[j] = draw < layer.rate ? 0 : x[j] / (1 - layer.rate);
      }
    }
    return x;
  }

  double MeanLoss(const Batch& batch, std::optional<int64_t> position) const {
    const int64_t width = std::ssize(batch.inputs) / batch.rows;
    double total = 0;
    for (int64_t row = 0; row < batch.rows; ++row) {
      const float* x = &batch.inputs[row * width];
      const std::vector<double> y =
          Outputs({x, x + width}, position ? std::optional(*position + row) : std::nullopt);
      const bool classes = spec.loss == Loss::kCrossEntropy;
      double sum = 0;
      for (size_t i = 0; i < y.size(); ++i)
        sum += classes ? std::exp(y[i]) : std::pow(y[i] - batch.targets[row * y.size() + i], 2);
      total += classes ? std::log(sum) - y[static_cast<size_t>(batch.targets[row])]
                       : sum / static_cast<double>(y.size());
    }
    return total / static_cast<double>(batch.rows);
  }
};

// Device pointers to a layer's inputs, weights, bias and outputs, or to their gradients.
struct Arrays {
  float* x;
  float* w;
  float* b;
  float* y;
};

// The expected outputs and gradients of a linear layer for random values, summed term by term.
class Expected {
 public:
  Expected(int64_t inputs, int64_t weights, int64_t biases, int64_t outputs)
      : given_{RandomFloats(inputs, 1), RandomFloats(weights, 2), RandomFloats(biases, 3),
               RandomFloats(outputs, 4)} {
    for (size_t i = 0; i < sums_.size(); ++i) sums_[i].resize(given_[i].size());
  }

  void AddTerm(int64_t in, int64_t weight, int64_t out) {
    const auto& [x, w, b, dy] = given_;
    auto& [dx, dw, db, y] = sums_;
    y[out] += double{x[in]} * w[weight];
    dw[weight] += double{dy[out]} * x[in];
    dx[in] += double{dy[out]} * w[weight];
  }

  void AddBias(int64_t bias, int64_t out) {
    sums_[3][out] += given_[2][bias];
    sums_[2][bias] += given_[3][out];
  }

  // `run` gets x, w, b and dy in its first argument. It has to overwrite dx, dw, db and y in its
  // second.
  double Error(Device& device, const std::function<void(const Arrays&, const Arrays&)>& run) const {
    const auto put = [&](size_t i) { return OnDevice(device, given_[i]); };
    const std::array in = {put(0), put(1), put(2), put(3)};
    const std::array out = {put(0), put(1), put(2), put(3)};
    run({in[0].get(), in[1].get(), in[2].get(), in[3].get()},
        {out[0].get(), out[1].get(), out[2].get(), out[3].get()});
    double error = 0;
    for (size_t i = 0; i < out.size(); ++i)
      error = std::max(error, Difference(out[i].Read(), sums_[i]));
    return error;
  }

 private:
  std::array<std::vector<float>, 4> given_;
  std::array<std::vector<double>, 4> sums_;
};

}  // namespace

double ProductError(const TrainingDevice& device, DenseShape shape) {
  const auto [rows, inputs, units, precision] = shape;
  Expected expected(rows * inputs, units * inputs, units, rows * units);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t u = 0; u < units; ++u) {
      expected.AddBias(u, r * units + u);
      for (int64_t i = 0; i < inputs; ++i)
        expected.AddTerm(r * inputs + i, u * inputs + i, r * units + u);
    }
  }
  return expected.Error(*device.device, [&](const Arrays& in, const Arrays& out) {
    device.layers->Dense(shape, in.x, in.w, in.b, Activation::kNone, out.y);
    device.layers->DenseWeightGradient(shape, in.x, in.y, out.w, out.b);
    device.layers->DenseInputGradient(shape, in.y, in.w, out.x);
  });
}

double ConvError(const TrainingDevice& device, ConvShape shape) {
  Expected expected(shape.rows * shape.channels * shape.length, shape.filters * shape.taps(),
                    shape.filters, shape.outputs());
  ForEachTerm(shape,
              [&](int64_t in, int64_t weight, int64_t out) { expected.AddTerm(in, weight, out); });
  for (int64_t out = 0; out < shape.outputs(); ++out)
    expected.AddBias(out / shape.positions() % shape.filters, out);
  device.layers->ReserveConv(shape);
  Must(device.device->Wait());
  return expected.Error(*device.device, [&](const Arrays& in, const Arrays& out) {
    device.layers->Conv(shape, in.x, in.w, in.b, Activation::kNone, out.y);
    device.layers->ConvWeightGradient(shape, in.x, in.y, out.w, out.b);
    device.layers->ConvInputGradient(shape, in.y, in.w, out.x);
  });
}

// TF32 keeps 11 bits of each factor and bfloat16 keeps 8. The error of a sum of n products is about
// sqrt(n) times the error of one.
double ProductLimit(Precision precision) {
  if (precision == Precision::kFloat32) return 2e-5;
  return precision == Precision::kTf32 ? 0x1p-6 : 0x1p-3;
}

double ActivationError(const TrainingDevice& device, Activation activation, float scale) {
  const std::vector<float> x = RandomFloats(67, 1, scale);
  std::vector<double> expected(x.size());
  std::ranges::transform(x, expected.begin(),
                         [&](float value) { return PlainActivation(activation, value); });
  const OnDevice values(*device.device, x);
  device.layers->Activate(activation, std::ssize(x), values.get(), values.get());
  return Difference(values.Read(), expected);
}

double GradientError(TrainingDevice& device, const ModelSpec& model) {
  constexpr int64_t kRows = 6;
  constexpr int64_t kInputs = 23;
  constexpr int64_t kPosition = 1000;
  PlainModel plain{model, {}, 3};
  const std::vector<float> x = RandomFloats(kRows * kInputs, 1);
  const std::vector<float> y = model.loss == Loss::kMeanSquaredError
                                   ? RandomFloats(kRows * 3, 2)
                                   : std::vector<float>{0, 1, 2, 2, 1, 0};
  const Batch batch{kRows, {x.begin(), x.end()}, {y.begin(), y.end()}};

  std::vector<OnDevice<float>> arrays;  // each tensor's weights, then its gradient
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  for (const TensorInfo& tensor : DescribeModel(plain.spec, {kInputs}).tensors) {
    const std::vector<float> values = RandomFloats(tensor.size(), 10 + arrays.size());
    plain.tensors.emplace_back(values.begin(), values.end());
    weights.push_back(arrays.emplace_back(*device.device, values).get());
    gradients.push_back(arrays.emplace_back(*device.device, values).get());
  }
  Network network = Must(Network::Create(plain.spec, kInputs, 8, plain.seed, device));
  size_t next = weights.size();
  bool in_order = true;
  const double* loss_sum = network.Train(batch, kPosition, weights, gradients,
                                         [&](size_t tensor, std::optional<double> /*squares*/) {
                                           in_order = in_order && tensor == --next;
                                         });
  std::vector<double> losses(2);
  device.device->Download(losses.data(), loss_sum, sizeof(double));
  losses[1] = Must(network.Evaluate(batch, weights)).loss;
  if (!in_order || next != 0) return HUGE_VAL;
  double error = Difference(std::vector{losses[0] / kRows - plain.MeanLoss(batch, kPosition),
                                        losses[1] / kRows - plain.MeanLoss(batch, std::nullopt)},
                            std::vector<double>(2));

  for (size_t tensor = 0; tensor < weights.size(); ++tensor) {
    std::vector<double> slopes;
    for (double& weight : plain.tensors[tensor]) {
      constexpr double kStep = 1e-6;
      weight += kStep;
      const double above = plain.MeanLoss(batch, kPosition);
      weight -= 2 * kStep;
      slopes.push_back((above - plain.MeanLoss(batch, kPosition)) / (2 * kStep));
      weight += kStep;
    }
    error = std::max(error, Difference(arrays[2 * tensor + 1].Read(), slopes));
  }
  return error;
}

}  // namespace weir
