#include "selftest/layer_checks.h"

#include <numeric>

#include "common/base/random.h"
#include "selftest/generated_data.h"
#include "worker/train/network.h"

namespace weir {
namespace {

double PlainActivation(Activation activation, double x) {
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  return activation == Activation::kTanh ? std::tanh(x) : x;
}

// A model's mean loss in float64, one sample at a time.
struct PlainModel {
  ModelSpec spec;
  std::vector<std::vector<double>> tensors;
  uint64_t seed;

  std::vector<double> Outputs(std::vector<double> x, std::optional<int64_t> position) const {
    size_t tensor = 0;
    for (size_t i = 0; i < spec.layers.size(); ++i) {
      const Layer& layer = spec.layers[i];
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

}  // namespace

double ProductError(const TrainingDevice& device, DenseShape shape) {
  const auto [rows, inputs, units, precision] = shape;
  const std::vector<float> x = RandomFloats(rows * inputs, 1);
  const std::vector<float> w = RandomFloats(units * inputs, 2);
  const std::vector<float> b = RandomFloats(units, 3);
  const std::vector<float> dy = RandomFloats(rows * units, 4);
  std::vector<double> y(dy.size());
  std::vector<double> dx(x.size());
  std::vector<double> dw(w.size());
  std::vector<double> db(b.size());
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t u = 0; u < units; ++u) {
      y[r * units + u] = b[u];
      db[u] += dy[r * units + u];
      for (int64_t i = 0; i < inputs; ++i) {
        y[r * units + u] += double{x[r * inputs + i]} * w[u * inputs + i];
        dw[u * inputs + i] += double{dy[r * units + u]} * x[r * inputs + i];
        dx[r * inputs + i] += double{dy[r * units + u]} * w[u * inputs + i];
      }
    }
  }
  const auto put = [&](const std::vector<float>& values) {
    return OnDevice(*device.device, values);
  };
  const std::array in = {put(x), put(w), put(b), put(dy)};
  const std::array out = {put(x), put(w), put(b), put(dy)};  // what was there must not matter
  device.layers->Dense(shape, in[0].get(), in[1].get(), in[2].get(), Activation::kNone,
                       out[3].get());
  device.layers->DenseWeightGradient(shape, in[0].get(), in[3].get(), out[1].get(), out[2].get());
  device.layers->DenseInputGradient(shape, in[3].get(), in[1].get(), out[0].get());
  return std::max({Difference(out[0].Read(), dx), Difference(out[1].Read(), dw),
                   Difference(out[2].Read(), db), Difference(out[3].Read(), y)});
}

// TF32 keeps 11 bits of each factor and bfloat16 8, and a sum of n products errs about sqrt(n)
// times as much as one.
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
  constexpr int64_t kInputs = 5;
  constexpr int64_t kPosition = 1000;
  PlainModel plain{model, {}, 3};
  const std::vector<float> x = RandomFloats(kRows * kInputs, 1);
  const std::vector<float> y = model.loss == Loss::kMeanSquaredError
                                   ? RandomFloats(kRows * 3, 2)
                                   : std::vector<float>{0, 1, 2, 2, 1, 0};
  const Batch batch{kRows, {x.begin(), x.end()}, {y.begin(), y.end()}};

  std::vector<OnDevice<float>> arrays;  // weights and gradients in turn
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  for (const TensorInfo& tensor : DescribeModel(plain.spec, kInputs, {}).tensors) {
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
