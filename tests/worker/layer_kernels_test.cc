#include "selftest/layer_checks.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

TEST_CASE("gradients match finite differences of a float64 model", "[device]") {
  const std::string layers = GENERATE(
      "[dense: {units: 9, activation: relu}, dense: {units: 7, activation: tanh}, dense: {units: "
      "3}]",
      "[dropout: 0.25, dense: {units: 9, activation: sigmoid}, dropout: 0.5, dense: {units: 3}]",
      "[tanh, dense: {units: 18}, relu, dropout: 0.25, dense: {units: 3}, sigmoid]",
      "[conv1d: {filters: 3, kernel: 4, activation: tanh}, dropout: 0.25, conv1d: {filters: 2, "
      "kernel: 3, stride: 2}, max_pool1d: 2, dense: {units: 3}]",
      "[max_pool1d: 2, dense: {units: 8}, conv1d: {filters: 2, kernel: 2, stride: 3}, relu, dense: "
      "{units: 3}]");
  const std::string loss = GENERATE("cross_entropy", "mse");
  CAPTURE(layers, loss);
  TrainingDevice device = Must(TryTestDevice());
  CHECK(GradientError(device, SmallJob({"model.layers=" + layers, "model.loss=" + loss}).model) <
        1e-5);
}

TEST_CASE("a dense layer's products match float64 across tile edges", "[device]") {
  const DenseShape shape =
      GENERATE(DenseShape{1, 1, 1}, DenseShape{31, 33, 129}, DenseShape{33, 290, 161},
               DenseShape{64, 7, 300}, DenseShape{300, 3, 40});
  CHECK(ProductError(Must(TryTestDevice()), shape) < 2e-5);
}

TEST_CASE("a convolution and its gradients match float64 across tile edges", "[device]") {
  const ConvShape shape = GENERATE(ConvShape{1, 1, 1, 1, 1, 1}, ConvShape{2, 1, 800, 3, 20, 1},
                                   ConvShape{3, 5, 31, 7, 4, 3}, ConvShape{40, 2, 9, 3, 9, 1},
                                   ConvShape{1, 2, 2000, 2, 2, 5});
  CHECK(ConvError(Must(TryTestDevice()), shape) < 2e-5);
}

TEST_CASE("pooling takes the first of equal values, passes a NaN on, and ignores a partial window",
          "[device]") {
  const TrainingDevice device = Must(TryTestDevice());
  const OnDevice x(*device.device, std::vector<float>{-3, -3, 1, 2, 9, 5, NAN, NAN, 0, 9});
  const OnDevice y(*device.device, std::vector<float>{1, 2, 3, 4});
  const OnDevice dx(*device.device, std::vector<float>(10, 7));
  device.layers->MaxPoolGradient({2, 5, 2}, x.get(), y.get(), dx.get());
  CHECK(dx.Read() == std::vector<float>{1, 0, 0, 2, 0, 0, 3, 4, 0, 0});
  device.layers->MaxPool({2, 5, 2}, x.get(), y.get());
  const std::vector<float> out = y.Read();
  CHECK((out[0] == -3 && out[1] == 2 && std::isnan(out[2]) && std::isnan(out[3])));
}

TEST_CASE("products keep at least the precision that was asked for", "[device]") {
  const Precision precision = GENERATE(Precision::kTf32, Precision::kBf16);
  CHECK(ProductError(Must(TryTestDevice()), {32, 40, 48, precision}) < ProductLimit(precision));
}

TEST_CASE("activations are accurate far from zero, and pass a NaN on", "[device]") {
  const Activation activation =
      GENERATE(Activation::kRelu, Activation::kSigmoid, Activation::kTanh);
  const TrainingDevice device = Must(TryTestDevice());
  CHECK(ActivationError(device, activation, GENERATE(1.0F, 20.0F, 1e30F)) < 1e-6);

  const OnDevice values(*device.device, std::vector<float>(67, NAN));
  device.layers->Activate(activation, 67, values.get(), values.get());
  CHECK(std::ranges::all_of(values.Read(), [](float value) { return std::isnan(value); }));
}

TEST_CASE("dropout zeroes its rate of the values and scales the others to keep the mean",
          "[device]") {
  const TrainingDevice device = Must(TryTestDevice());
  const OnDevice values(*device.device, std::vector<float>(40'000, 3));
  device.layers->Dropout({.key = 5, .first = 0, .rate = 0.25F}, 40'000, values.get(), values.get());
  const std::vector<float> out = values.Read();
  CHECK(std::abs(std::ranges::count(out, 0.0F) - 10'000) < 300);
  CHECK(std::ranges::count(out, 0.0F) + std::ranges::count(out, 4.0F) == 40'000);
}

TEST_CASE("the loss covers more rows than one launch has warps", "[device]") {
  const TrainingDevice device = Must(TryTestDevice());
  const OnDevice outputs(*device.device, std::vector<float>(8300, 3));
  const OnDevice targets(*device.device, std::vector<float>(8300, 1));
  const OnDevice score(*device.device, std::vector<Score>(1));
  device.layers->ScoreOutputs(Loss::kMeanSquaredError, 8300, 1, outputs.get(), targets.get(),
                              nullptr, score.get());
  CHECK(score.Read()[0].loss == 4 * 8300);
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
