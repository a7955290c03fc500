#include <numeric>

#include "common/base/random.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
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

TEST_CASE("gradients match finite differences of a float64 model", "[device]") {
  const std::string layers = GENERATE(
      "[dense: {units: 9, activation: relu}, dense: {units: 7, activation: tanh}, dense: {units: "
      "3}]",
      "[dropout: 0.25, dense: {units: 9, activation: sigmoid}, dropout: 0.5, dense: {units: 3}]",
      "[tanh, dense: {units: 18}, relu, dropout: 0.25, dense: {units: 3}, sigmoid]");
  const std::string loss = GENERATE("cross_entropy", "mse");
  CAPTURE(layers, loss);
  constexpr int64_t kRows = 6;
  constexpr int64_t kInputs = 5;
  constexpr int64_t kPosition = 1000;
  PlainModel plain{SmallJob({"model.layers=" + layers, "model.loss=" + loss}).model, {}, 3};
  const Batch batch{
      kRows, RandomFloats(kRows * kInputs, 1),
      loss == "mse" ? RandomFloats(kRows * 3, 2) : std::vector<float>{0, 1, 2, 2, 1, 0}};

  TrainingDevice device = Must(TryTestDevice());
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
  const Score score = Must(network.Train(batch, kPosition, weights, gradients,
                                         [&](size_t tensor) { CHECK(tensor == --next); }));
  CHECK(next == 0);
  CHECK(std::abs(score.loss / kRows - plain.MeanLoss(batch, kPosition)) < 1e-5);
  CHECK(std::abs(Must(network.Evaluate(batch, weights)).loss / kRows -
                 plain.MeanLoss(batch, std::nullopt)) < 1e-5);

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
    CHECK(Difference(arrays[2 * tensor + 1].Read(), slopes) < 1e-5);
  }
}

TEST_CASE("a dense layer's products match float64 across tile edges", "[device]") {
  const DenseShape shape = GENERATE(DenseShape{1, 1, 1}, DenseShape{31, 33, 129},
                                    DenseShape{33, 290, 161}, DenseShape{64, 7, 300});
  const auto [rows, inputs, units] = shape;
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
  const TrainingDevice device = Must(TryTestDevice());
  const auto put = [&](const std::vector<float>& values) {
    return OnDevice(*device.device, values);
  };
  const std::array in = {put(x), put(w), put(b), put(dy)};
  const std::array out = {put(x), put(w), put(b), put(dy)};  // what was there must not matter
  device.layers->Dense(shape, in[0].get(), in[1].get(), in[2].get(), Activation::kNone,
                       out[3].get());
  device.layers->DenseWeightGradient(shape, in[0].get(), in[3].get(), out[1].get(), out[2].get());
  device.layers->DenseInputGradient(shape, in[3].get(), in[1].get(), out[0].get());
  CHECK(Difference(out[0].Read(), dx) < 2e-5);
  CHECK(Difference(out[1].Read(), dw) < 2e-5);
  CHECK(Difference(out[2].Read(), db) < 2e-5);
  CHECK(Difference(out[3].Read(), y) < 2e-5);
}

TEST_CASE("activations are accurate far from zero, and pass a NaN on", "[device]") {
  const Activation activation =
      GENERATE(Activation::kRelu, Activation::kSigmoid, Activation::kTanh);
  const TrainingDevice device = Must(TryTestDevice());
  std::vector<float> x = RandomFloats(67, 1, GENERATE(1.0F, 20.0F, 1e30F));
  std::vector<double> expected(x.size());
  std::ranges::transform(x, expected.begin(),
                         [&](float value) { return PlainActivation(activation, value); });
  OnDevice values(*device.device, x);
  device.layers->Activate(activation, 67, values.get(), values.get());
  CHECK(Difference(values.Read(), expected) < 1e-6);

  values.Write(std::vector<float>(67, NAN));
  device.layers->Activate(activation, 67, values.get(), values.get());
  CHECK(std::ranges::all_of(values.Read(), [](float value) { return std::isnan(value); }));
}

TEST_CASE("dropout drops its rate and keeps the mean", "[device]") {
  const TrainingDevice device = Must(TryTestDevice());
  const OnDevice values(*device.device, std::vector<float>(40'000, 3));
  device.layers->Dropout({.key = 5, .first = 0, .rate = 0.25F}, 40'000, values.get(), values.get());
  const std::vector<float> out = values.Read();
  CHECK(std::abs(std::ranges::count(out, 0.0F) - 10'000) < 300);
  CHECK(std::ranges::count(out, 0.0F) + std::ranges::count(out, 4.0F) == 40'000);
}

TEST_CASE("cross-entropy survives huge logits and counts the right answers", "[device]") {
  const TrainingDevice device = Must(TryTestDevice());
  std::vector<float> logits(size_t{3} * 70);
  logits[69] = logits[70 + 40] = 1000;  // the third row is a tie, which the first class wins
  const OnDevice outputs(*device.device, logits);
  const OnDevice targets(*device.device, std::vector<float>{69, 2, 0});
  const OnDevice score(*device.device, std::vector<Score>(1));
  device.layers->ScoreOutputs(Loss::kCrossEntropy, 3, 70, outputs.get(), targets.get(), nullptr,
                              score.get());
  CHECK(std::abs(score.Read()[0].loss - (1000 + std::log(70))) < 1e-4);
  CHECK(score.Read()[0].correct == 2);
}

}  // namespace
}  // namespace weir
