#include <rapidcheck.h>

#include <numeric>
#include <random>

#include "common/blocks/layout.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

struct Released {
  Delta delta;
  BlockStats stats;
  std::vector<float> residual;
};

Released ReleaseFrom(Device& device, const std::vector<float>& residual, Rule rule,
                     float hint = 0) {
  const OnDevice held(device, residual);
  const BlockArrays block{
      .size = static_cast<uint32_t>(residual.size()), .rule = rule, .residual = held.get()};
  Released out{.stats = {.threshold = hint}};
  device.delta_kernels().Release({&block, 1}, {}, {&out.delta, 1}, {&out.stats, 1}, nullptr);
  out.residual = held.Read();
  return out;
}

// The naive twin of the selection: sort everything.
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

// One weight under torch.optim, written from its documentation.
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

TEST_CASE("every optimizer follows its plain reference", "[device]") {
  const std::string settings =
      GENERATE("type: sgd", "type: sgd, momentum: 0.9, weight_decay: 0.1",
               "type: sgd, momentum: 0.8, nesterov: true", "type: adagrad, weight_decay: 0.1",
               "type: rmsprop", "type: rmsprop, momentum: 0.7, alpha: 0.9, eps: 0.01", "type: adam",
               "type: adam, betas: [0, 0.99], weight_decay: 0.1",
               "type: adamw, weight_decay: 0.3, eps: 0.01");
  CAPTURE(settings);
  const OptimizerSpec spec =
      SmallJob({"compression.type=none", "training.optimizer={lr: 0.02, " + settings + "}"})
          .training.optimizer;
  const TrainingDevice opened = Must(TryTestDevice());
  Device& device = *opened.device;
  constexpr uint32_t kSize = 67;
  const std::vector<float> start = RandomFloats(kSize, 1);
  const std::vector<float> zeros(kSize);
  const OnDevice weights(device, start);
  const OnDevice lookahead(device, start);
  const OnDevice residual(device, zeros);
  const OnDevice momentum(device, zeros);
  const OnDevice squares(device, zeros);
  OnDevice gradient(device, zeros);
  // Nothing crosses this threshold, so the lookahead alone follows the optimizer.
  const BlockArrays block{kSize,
                          {.select = Select::kFixed, .threshold = 1e9F},
                          weights.get(),
                          residual.get(),
                          gradient.get(),
                          spec.keeps_momentum() ? momentum.get() : nullptr,
                          spec.keeps_squares() ? squares.get() : nullptr,
                          lookahead.get()};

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
    device.delta_kernels().Release({&block, 1}, step, {&delta, 1}, {&stats, 1}, nullptr);
    for (size_t i = 0; i < kSize; ++i)
      expected[i] = references[i].Step(expected[i], 0.5 * values[i]);
  }
  CHECK(Difference(lookahead.Read(), expected) < 1e-5);
  CHECK(Difference(lookahead.Read(), start) > 1e-2);
  CHECK(weights.Read() == start);
  CHECK(gradient.Read() == zeros);
}

TEST_CASE("the largest entries are selected exactly, whatever the last threshold was", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const uint32_t size = GENERATE(1, 31, 33, 4097, kMaxBlockSize);
  const bool ties = GENERATE(false, true);
  std::vector<float> values = RandomFloats(size, size);
  for (float& value : values) value = ties ? std::round(2 * value) : value;  // zeros too
  for (const uint32_t count : {1U, size / 300 + 1, size}) {
    const Delta expected = Largest(values, count);
    for (const float hint : {0.0F, 0.99F, 50.0F}) {
      CAPTURE(size, ties, count, hint);
      const Released out = ReleaseFrom(*opened.device, values, {Select::kLargest, count}, hint);
      CHECK((out.delta.entries == expected.entries));
      CHECK(std::abs(out.delta.magnitude - expected.magnitude) <= 1e-7 * expected.magnitude);
      CHECK(std::abs(out.stats.residual_squares - Squares(out.residual)) <= 1e-3 * Squares(values));
    }
  }
}

TEST_CASE("a fixed threshold sends plus or minus itself, once, for each entry that reaches it",
          "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const Released out = ReleaseFrom(*opened.device, {0.25F, -0.5F, 0.49F, 2},
                                   {.select = Select::kFixed, .threshold = 0.5F});
  CHECK(out.delta == Delta{.entries = {2 * 1 + 1, 2 * 3}, .magnitude = 0.5F});
  CHECK(out.residual == std::vector{0.25F, 0.0F, 0.49F, 1.5F});
}

TEST_CASE("bf16 rounds to nearest, ties to even, and keeps the rest", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const Released out =
      ReleaseFrom(*opened.device, {0x1.01p0F, 0x1.03p0F, -0x1.018p0F}, {Select::kBf16});
  CHECK(out.delta.values == std::vector{1.0F, 0x1.04p0F, -0x1.02p0F});
  CHECK(out.residual == std::vector{0x1p-8F, -0x1p-8F, 0x1p-9F});
}

TEST_CASE("tiny values stay at home, and a NaN or an infinity shows in the stats", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const Rule rule = GENERATE(Rule{Select::kLargest, 40}, Rule{Select::kFixed, 0, kLeastSent},
                             Rule{Select::kBf16}, Rule{Select::kFloat32});
  std::vector<float> values(40, kLeastSent / 2);
  CHECK(ReleaseFrom(*opened.device, values, rule).residual == values);
  values[GENERATE(3, 39)] = GENERATE(NAN, INFINITY);
  CHECK_FALSE(std::isfinite(ReleaseFrom(*opened.device, values, rule).stats.residual_squares));
}

TEST_CASE("sent plus residual equals what went in", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  Device& device = *opened.device;
  CHECK(rc::check([&](uint32_t seed) {
    std::mt19937 random(seed);
    // Three blocks in one call, in one flat buffer.
    std::vector<BlockArrays> blocks(3);
    uint32_t total = 0;
    for (BlockArrays& block : blocks) {
      block.size = 1 + random() % 200;
      block.rule = {static_cast<Select>(random() % 4),
                    static_cast<uint32_t>(1 + random() % block.size), 0.7F};
      total += block.size;
    }
    const std::vector<float> zeros(total);
    const OnDevice sent(device, zeros);
    const OnDevice residual(device, zeros);
    OnDevice gradient(device, zeros);
    std::vector<Delta> deltas(blocks.size());
    std::vector<BlockStats> stats(blocks.size());
    std::vector<Addition> additions;
    for (size_t i = 0, at = 0; i < blocks.size(); at += blocks[i++].size) {
      blocks[i].residual = residual.get() + at;
      blocks[i].gradient = gradient.get() + at;
      additions.push_back({sent.get() + at, &deltas[i], 1});
    }
    std::vector<double> went_in(total);
    for (int step = 0; step < 4; ++step) {
      const std::vector<float> values = RandomFloats(total, random());
      for (size_t i = 0; i < total; ++i) went_in[i] += values[i];
      gradient.Write(values);
      device.delta_kernels().Release(blocks, PassGradient(1), deltas, stats, nullptr);
      device.delta_kernels().Apply(additions, nullptr);
    }
    std::vector<float> accounted = sent.Read();
    std::ranges::transform(accounted, residual.Read(), accounted.begin(), std::plus());
    RC_ASSERT(Difference(accounted, went_in) < 1e-6);
  }));
}

TEST_CASE("applying a delta is one float32 addition an entry", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const size_t size = GENERATE(33, 70'001);
  const float sign = GENERATE(1.0F, -1.0F);
  std::vector<float> expected = RandomFloats(2 * size, 1);
  const OnDevice target(*opened.device, expected);
  const Delta sparse = Largest(RandomFloats(size, 2), size / 3);
  const Delta dense{.values = RandomFloats(size, 3)};
  const std::array additions = {Addition{target.get(), &sparse, sign},
                                Addition{target.get() + size, &dense, sign}};
  opened.device->delta_kernels().Apply(additions, nullptr);
  for (const uint32_t entry : sparse.entries)
    expected[entry / 2] += sign * (entry % 2 == 0 ? sparse.magnitude : -sparse.magnitude);
  for (size_t i = 0; i < size; ++i) expected[size + i] += sign * dense.values[i];
  CHECK((target.Read() == expected));
}

TEST_CASE("squares are added to the running total", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const std::vector<float> values = RandomFloats(GENERATE(1, 33, 600'001), 4);
  const OnDevice array(*opened.device, values);
  const OnDevice total(*opened.device, std::vector{2.0});
  opened.device->delta_kernels().AddSquares(array.get(), values.size(), total.get(), nullptr);
  CHECK(Difference(total.Read(), std::vector{2 + Squares(values)}) < 1e-5);
}

}  // namespace
}  // namespace weir
