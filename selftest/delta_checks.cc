#include "selftest/delta_checks.h"

#include <array>
#include <numeric>

#include "selftest/generated_data.h"

namespace weir {
namespace {

// A reference optimizer for one weight, written from the documentation of torch.optim.
class PlainOptimizer {
 public:
  explicit PlainOptimizer(const OptimizerSpec& spec) : spec_(spec) {}

  double Step(double weight, double g) {
    ++steps_;
    if (spec_.type == OptimizerType::kAdamW) {
      weight *= 1 - spec_.lr * spec_.weight_decay;
    } else {
      g += spec_.weight_decay * weight;
    }
    if (spec_.type == OptimizerType::kSgd) {
      first_ = steps_ == 1 ? g : spec_.momentum * first_ + g;
      return weight - spec_.lr * (spec_.nesterov ? g + spec_.momentum * first_ : first_);
    }
    if (spec_.type == OptimizerType::kAdaGrad) {
      second_ += g * g;
      return weight - spec_.lr * g / (std::sqrt(second_) + spec_.eps);
    }
    second_ = spec_.square_decay * second_ + (1 - spec_.square_decay) * g * g;
    if (spec_.type == OptimizerType::kRmsProp) {
      first_ = spec_.momentum * first_ + g / (std::sqrt(second_) + spec_.eps);
      return weight - spec_.lr * first_;
    }
    first_ = spec_.momentum * first_ + (1 - spec_.momentum) * g;
    const double mean = first_ / (1 - std::pow(spec_.momentum, steps_));
    const double square = second_ / (1 - std::pow(spec_.square_decay, steps_));
    return weight - spec_.lr * mean / (std::sqrt(square) + spec_.eps);
  }

 private:
  OptimizerSpec spec_;
  int steps_ = 0;
  double first_ = 0;
  double second_ = 0;
};

// Returns what the rule should send for each of `values`.
std::vector<double> PlainRule(const std::vector<float>& values, Rule rule) {
  std::vector<double> sent(values.size());
  if (rule.select == Select::kLargest) {
    const Delta delta = Largest(values, rule.count);
    for (const uint32_t entry : delta.entries)
      sent[entry / 2] = std::copysign(delta.magnitude, values[entry / 2]);
    return sent;
  }
  std::ranges::transform(values, sent.begin(), [&](double value) -> double {
    if (rule.select == Select::kFixed)
      return std::abs(value) < rule.threshold ? 0 : std::copysign(rule.threshold, value);
    if (rule.select == Select::kFloat32 || value == 0) return value;
    const double unit = std::ldexp(1.0, std::ilogb(value) - 7);
    return std::nearbyint(value / unit) * unit;
  });
  return sent;
}

}  // namespace

Compressed CompressFrom(Device& device, const std::vector<float>& residual, Rule rule, float hint) {
  const OnDevice held(device, residual);
  const BlockArrays block{
      .size = static_cast<uint32_t>(residual.size()), .rule = rule, .residual = held.get()};
  Compressed out{.stats = {.threshold = hint}};
  Must(device.delta_kernels().Compress({&block, 1}, {}, {&out.delta, 1}, {&out.stats, 1}, nullptr));
  out.residual = held.Read();
  return out;
}

Delta Largest(const std::vector<float>& values, size_t count) {
  std::vector<uint32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](uint32_t i) { return std::abs(values[i]) < kLeastSent; });
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t i) { return std::abs(values[i]); });
  order.resize(std::min(count, order.size()));
  std::ranges::sort(order);
  Delta delta;
  double sum = 0;
  for (const uint32_t i : order) {
    delta.entries.push_back(2 * i + (values[i] < 0 ? 1 : 0));
    sum += std::abs(values[i]);
  }
  if (!order.empty()) delta.magnitude = static_cast<float>(sum / static_cast<double>(order.size()));
  return delta;
}

double Squares(const std::vector<float>& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

double OptimizerError(Device& device, const OptimizerSpec& spec) {
  constexpr uint32_t kSize = 67;
  const std::vector<float> start = RandomFloats(kSize, 1);
  const std::vector<float> zeros(kSize);
  const OnDevice weights(device, start);
  const OnDevice local_weights(device, start);
  const OnDevice residual(device, zeros);
  const OnDevice momentum(device, zeros);
  const OnDevice squares(device, zeros);
  OnDevice gradient(device, zeros);
  // Nothing reaches this threshold, so nothing is sent and the local weights follow the optimizer
  // exactly.
  const BlockArrays block{kSize,
                          {.select = Select::kFixed, .threshold = 1e9F},
                          weights.get(),
                          residual.get(),
                          gradient.get(),
                          spec.keeps_momentum() ? momentum.get() : nullptr,
                          spec.keeps_squares() ? squares.get() : nullptr,
                          local_weights.get()};

  std::vector<double> expected(start.begin(), start.end());
  std::vector references(kSize, PlainOptimizer(spec));
  for (int number = 1; number <= 20; ++number) {
    const std::vector<float> values = RandomFloats(kSize, 100 + number);
    gradient.Write(values);
    OptimizerStep step = MakeOptimizerStep(spec, number, spec.lr);
    step.gradient_scale = 0.5F;
    step.clear_gradient = true;
    Delta delta;
    BlockStats stats;
    Must(device.delta_kernels().Compress({&block, 1}, step, {&delta, 1}, {&stats, 1}, nullptr));
    for (size_t i = 0; i < kSize; ++i)
      expected[i] = references[i].Step(expected[i], 0.5 * values[i]);
  }
  if (weights.Read() != start || gradient.Read() != zeros) return HUGE_VAL;
  return Difference(local_weights.Read(), expected);
}

double ClipError(Device& device, double clip_norm) {
  const std::vector<float> values = RandomFloats(33, 1);
  const OnDevice gradient(device, values);
  const OnDevice residual(device, std::vector<float>(33));
  const OnDevice squares(device, std::vector{Squares(values)});
  const BlockArrays block{.size = 33, .residual = residual.get(), .gradient = gradient.get()};
  const OptimizerStep step{.rate = -1, .guard = {nullptr, squares.get(), clip_norm}};
  Delta delta;
  BlockStats stats;
  Must(device.delta_kernels().Compress({&block, 1}, step, {&delta, 1}, {&stats, 1}, nullptr));
  std::vector<double> expected(values.begin(), values.end());
  for (double& value : expected) value *= std::min(clip_norm / std::sqrt(Squares(values)), 1.0);
  return Difference(delta.values, expected);
}

double RuleError(Device& device, size_t size, Rule rule) {
  const std::vector<float> values = RandomFloats(size, size);
  const Compressed out = CompressFrom(device, values, rule);
  std::vector<float> sent = out.delta.values;
  sent.resize(size);
  for (const uint32_t entry : out.delta.entries)
    sent.at(entry / 2) = entry % 2 == 0 ? out.delta.magnitude : -out.delta.magnitude;
  const std::vector<double> expected = PlainRule(values, rule);
  std::vector<double> left(size);
  std::ranges::transform(values, expected, left.begin(), std::minus());
  return std::max(Difference(sent, expected), Difference(out.residual, left));
}

double ApplyError(Device& device, size_t size, float sign) {
  std::vector<float> expected = RandomFloats(2 * size, 1);
  const OnDevice target(device, expected);
  const Delta sparse = Largest(RandomFloats(size, 2), size / 3);
  const Delta dense{.values = RandomFloats(size, 3)};
  const std::array additions = {Addition{target.get(), &sparse, sign},
                                Addition{target.get() + size, &dense, sign}};
  device.delta_kernels().Apply(additions, nullptr);
  for (const uint32_t entry : sparse.entries)
    expected[entry / 2] += sign * (entry % 2 == 0 ? sparse.magnitude : -sparse.magnitude);
  for (size_t i = 0; i < size; ++i) expected[size + i] += sign * dense.values[i];
  return Difference(target.Read(), expected);
}

double SquaresError(Device& device, size_t size) {
  const std::vector<float> values = RandomFloats(size, 4);
  const OnDevice array(device, values);
  const OnDevice total(device, std::vector{2.0});
  device.delta_kernels().AddSquares(array.get(), size, total.get(), nullptr);
  return Difference(total.Read(), std::vector{2 + Squares(values)});
}

}  // namespace weir
