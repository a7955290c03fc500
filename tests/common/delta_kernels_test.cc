#include <rapidcheck.h>

#include <random>

#include "common/params/blocks/layout.h"
#include "common/params/device/cpu_device.h"
#include "selftest/delta_checks.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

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
  CHECK(OptimizerError(*opened.device, spec) < 1e-5);
}

TEST_CASE("the largest entries are selected exactly, whatever the last threshold was", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const uint32_t size = GENERATE(1, 31, 33, 4097, kMaxBlockSize);
  const bool ties = GENERATE(false, true);
  std::vector<float> values = RandomFloats(size, size);
  for (float& value : values) value = ties ? std::round(2 * value) : value;  // makes ties and zeros
  for (const uint32_t count : {1U, size / 300 + 1, size}) {
    const Delta expected = Largest(values, count);
    for (const float hint : {0.0F, 0.99F, 50.0F}) {
      CAPTURE(size, ties, count, hint);
      const Compressed out = CompressFrom(*opened.device, values, {Select::kLargest, count}, hint);
      CHECK((out.delta.entries == expected.entries));
      CHECK(std::abs(out.delta.magnitude - expected.magnitude) <= 1e-7 * expected.magnitude);
      CHECK(std::abs(out.stats.residual_squares - Squares(out.residual)) <= 1e-3 * Squares(values));
    }
  }
}

TEST_CASE("on the CPU, a candidate set selects the same entries as a dense pass", "[device]") {
  constexpr uint32_t kSize = 20'001;
  CpuDevice device(1);
  std::mt19937 random(GENERATE(1, 2, 3));
  const bool ties = GENERATE(false, true);
  CandidateSet candidate_set;
  std::array residuals = {std::vector<float>(kSize), std::vector<float>(kSize)};
  const Rule rule{Select::kLargest, 60};
  const std::array<BlockArrays, 2> blocks = {
      {{.size = kSize, .rule = rule, .residual = residuals[0].data()},
       {.size = kSize,
        .rule = rule,
        .residual = residuals[1].data(),
        .candidate_set = &candidate_set}}};
  std::array<Delta, 2> deltas;
  std::array<BlockStats, 2> stats;
  for (int step = 0; step < 300; ++step) {
    // The pushes vary in size, their magnitude rises and falls, and every hundredth is dense.
    Delta push{.magnitude = std::exp2(3 * std::sin(0.05F * static_cast<float>(step)))};
    uint32_t gap = 2 + random() % 1000;
    // With ties, most pushes have many equal entries, and the others have a few far larger ones.
    if (ties) {
      push.magnitude = step % 3 == 0 ? 50 : 1;
      gap = step % 3 == 0 ? 2000 : 20 + gap;
    }
    for (uint32_t at = random() % gap; at < kSize; at += 1 + random() % gap)
      push.entries.push_back(2 * at + static_cast<uint32_t>(random() % 2));
    if (step % 100 == 99) push = {.values = RandomFloats(kSize, step)};
    const std::array<Addition, 2> additions = {
        {{residuals[0].data(), &push, 1}, {residuals[1].data(), &push, 1, &candidate_set}}};
    device.delta_kernels().Apply(additions, nullptr);
    Must(device.delta_kernels().Compress(blocks, {}, deltas, stats, nullptr));
    REQUIRE((deltas[0] == deltas[1]));
    REQUIRE(std::abs(stats[0].residual_squares - stats[1].residual_squares) <=
            1e-3 * stats[0].residual_squares + 1e-3);
  }
  CHECK(candidate_set.valid());
}

TEST_CASE("a candidate set keeps a tied entry that sending has made larger", "[device]") {
  constexpr uint32_t kSize = 4096;
  CpuDevice device(1);
  CandidateSet candidate_set;
  std::vector<float> residual(kSize);
  std::fill_n(residual.begin(), 100, 1.0F);
  residual[200] = 41;
  const BlockArrays block{.size = kSize,
                          .rule = {Select::kLargest, 4},
                          .residual = residual.data(),
                          .candidate_set = &candidate_set};
  Delta delta;
  BlockStats stats;
  Must(device.delta_kernels().Compress({&block, 1}, {}, {&delta, 1}, {&stats, 1}, nullptr));
  REQUIRE(delta == Delta{.entries = {0, 2, 4, 400}, .magnitude = 11});
  const Delta push{.entries = {600, 602, 604, 606}, .magnitude = 2};
  const Addition addition{residual.data(), &push, 1, &candidate_set};
  device.delta_kernels().Apply({&addition, 1}, nullptr);
  Must(device.delta_kernels().Compress({&block, 1}, {}, {&delta, 1}, {&stats, 1}, nullptr));
  CHECK(delta == Delta{.entries = {1, 3, 5, 400}, .magnitude = 15});
}

TEST_CASE("a fixed threshold sends plus or minus itself, once, for each entry that reaches it",
          "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const Compressed out = CompressFrom(*opened.device, {0.25F, -0.5F, 0.49F, 2},
                                      {.select = Select::kFixed, .threshold = 0.5F});
  CHECK(out.delta == Delta{.entries = {2 * 1 + 1, 2 * 3}, .magnitude = 0.5F});
  CHECK(out.residual == std::vector{0.25F, 0.0F, 0.49F, 1.5F});
}

TEST_CASE("bf16 rounds to nearest, ties to even, and leaves the error in the residual",
          "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const Compressed out =
      CompressFrom(*opened.device, {0x1.01p0F, 0x1.03p0F, -0x1.018p0F}, {Select::kBf16});
  CHECK(out.delta.values == std::vector{1.0F, 0x1.04p0F, -0x1.02p0F});
  CHECK(out.residual == std::vector{0x1p-8F, -0x1p-8F, 0x1p-9F});
}

TEST_CASE("tiny values stay in the residual, and a NaN or an infinity shows in the stats",
          "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const Rule rule = GENERATE(Rule{Select::kLargest, 40}, Rule{Select::kFixed, 0, kLeastSent},
                             Rule{Select::kBf16}, Rule{Select::kFloat32});
  std::vector<float> values(40, kLeastSent / 2);
  CHECK(CompressFrom(*opened.device, values, rule).residual == values);
  values[GENERATE(3, 39)] = GENERATE(NAN, INFINITY);
  CHECK_FALSE(std::isfinite(CompressFrom(*opened.device, values, rule).stats.residual_squares));
}

TEST_CASE("sent plus residual equals what went in", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  Device& device = *opened.device;
  CHECK(rc::check([&](uint32_t seed) {
    std::mt19937 random(seed);
    // One call compresses three blocks that share a flat buffer.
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
      Must(device.delta_kernels().Compress(blocks, PassGradient(1), deltas, stats, nullptr));
      device.delta_kernels().Apply(additions, nullptr);
    }
    std::vector<float> accounted = sent.Read();
    std::ranges::transform(accounted, residual.Read(), accounted.begin(), std::plus());
    RC_ASSERT(Difference(accounted, went_in) < 1e-6);
  }));
}

TEST_CASE("early parts are final when they are reported, and change no result", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  constexpr uint32_t kSize = 300;
  constexpr size_t kBlocks = 9;
  const bool finite = GENERATE(true, false);
  const OnDevice loss(*opened.device, std::vector<double>{finite ? 1.0 : NAN});
  OptimizerStep step;
  step.guard.loss = loss.get();
  std::vector<std::vector<Delta>> reported;
  const auto compress = [&](std::span<const size_t> ends) {
    const OnDevice residual(*opened.device, RandomFloats(kBlocks * kSize, 1));
    std::vector<BlockArrays> blocks(kBlocks, {.size = kSize, .rule = {Select::kLargest, 7}});
    for (size_t i = 0; i < kBlocks; ++i) blocks[i].residual = residual.get() + i * kSize;
    std::vector<Delta> deltas(kBlocks);
    std::vector<BlockStats> stats(kBlocks);
    const EarlyParts early{ends, [&](std::span<const Delta> ready) {
                             reported.emplace_back(ready.begin(), ready.end());
                           }};
    Must(opened.device->delta_kernels().CompressInParts(blocks, step, deltas, stats, early,
                                                        nullptr));
    return deltas;
  };
  const std::vector<size_t> ends = {1, 2, 5, 6, 8};
  const std::vector<Delta> whole = compress({});
  CHECK((compress(ends) == whole));
  REQUIRE(reported.size() == (finite ? ends.size() : 0));
  for (size_t i = 0; i < reported.size(); ++i)
    CHECK(std::ranges::equal(reported[i], std::span(whole).first(ends[i])));
}

TEST_CASE("a step whose loss or gradient is not finite touches nothing", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const std::vector<float> start = RandomFloats(33, 1);
  const OnDevice residual(*opened.device, start);
  const OnDevice momentum(*opened.device, start);
  const OnDevice gradient(*opened.device, start);
  std::vector<double> values = {1, 1};
  values[GENERATE(0, 1)] = GENERATE(NAN, INFINITY);
  const OnDevice sums(*opened.device, values);
  const BlockArrays block{.size = 33,
                          .rule = {Select::kLargest, 3},
                          .residual = residual.get(),
                          .gradient = gradient.get(),
                          .momentum = momentum.get()};
  const OptimizerStep step{
      .rate = 1, .momentum_decay = 0.5F, .guard = {sums.get(), sums.get() + 1}};
  Delta delta;
  BlockStats stats;
  CHECK_FALSE(Must(opened.device->delta_kernels().Compress({&block, 1}, step, {&delta, 1},
                                                           {&stats, 1}, nullptr))
                  .finite());
  CHECK(residual.Read() == start);
  CHECK(momentum.Read() == start);
  CHECK(delta == Delta());
  CHECK(sums.Read()[1] == 0);
}

TEST_CASE("clipping scales the gradient on the device", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  CHECK(ClipError(*opened.device, GENERATE(0.5, 1e3)) < 1e-6);
}

TEST_CASE("work that is queued after StartUpload sees the uploaded values", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  Device& device = *opened.device;
  const std::vector<float> values = RandomFloats(33, 1);
  const std::pmr::vector<float> host(values.begin(), values.end(), device.host_memory());
  const DeviceArray<float> arrived = Must(device.Allocate<float>(33));
  const OnDevice target(device, std::vector<float>(33));
  Must(device.Wait());
  device.StartUpload(arrived.get(), host.data(), 33 * sizeof(float));
  device.Copy(target.get(), arrived.get(), 33 * sizeof(float));
  CHECK(target.Read() == values);
}

TEST_CASE("more deltas than the device can buffer all arrive", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const OnDevice target(*opened.device, std::vector<float>(2));
  const BlockArrays block{.size = 2};
  Must(opened.device->delta_kernels().Reserve({&block, 1}));
  for (int i = 1; i <= 200; ++i) {
    const Delta delta{.values = {1, static_cast<float>(i)}};
    const Addition addition{target.get(), &delta, 1};
    opened.device->delta_kernels().Apply({&addition, 1}, nullptr);
  }
  CHECK(target.Read() == std::vector<float>{200, 20'100});
}

TEST_CASE("applying a delta is one float32 addition an entry", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  const size_t size = GENERATE(33, 70'001);
  const float sign = GENERATE(1.0F, -1.0F);
  CHECK(ApplyError(*opened.device, size, sign) == 0);
}

TEST_CASE("squares are added to the running total", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  CHECK(SquaresError(*opened.device, GENERATE(1, 33, 2'200'001)) < 1e-5);
}

// A null pointer in memcpy is undefined even for no bytes, which the run with UBSan would report.
TEST_CASE("an empty array can be copied to and from the device", "[device]") {
  const TrainingDevice opened = Must(TryTestDevice());
  Device& device = *opened.device;
  const DeviceArray<float> on_device = Must(device.Allocate<float>(1));
  std::vector<float> empty;
  device.Upload(on_device.get(), empty.data(), 0);
  device.Download(empty.data(), on_device.get(), 0);
  CHECK(device.Wait().ok());
}

}  // namespace
}  // namespace weir
