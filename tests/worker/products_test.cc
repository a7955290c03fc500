// Compares the CPU's dense, sparse and bfloat16 matrix products with float64.
#include <hwy/targets.h>

#include <bit>

#include "common/base/random.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "worker/client/replica.h"
#include "worker/cpu/bf16_products.h"
#include "worker/cpu/cpu_layers.h"
#include "worker/cpu/dense_products.h"
#include "worker/cpu/layer_passes.h"
#include "worker/cpu/sparse_passes.h"
#include "worker/cpu/sparse_products.h"
#include "worker/train/network.h"

namespace weir {
namespace {

constexpr float kUntouched = 7;

// A product of random factors with gaps between their rows. `form` selects one of the three layouts
// that layers use: 0 transposes neither factor, 1 transposes a, and 2 transposes b.
struct Case {
  Case(int64_t m, int64_t n, int64_t k, int form, float density)
      : a(RandomFloats((m + 3) * (k + 3), 1)),
        b(RandomFloats((k + 5) * (n + 5), 2)),
        c(m * (n + 2), kUntouched),
        product{m,
                n,
                k,
                {a.data(), (form == 1 ? m : k) + 3, form == 1},
                {b.data(), (form == 2 ? k : n) + 5, form == 2},
                c.data(),
                n + 2} {
    for (size_t i = 0; i < a.size(); ++i) a[i] = RandomUnit(3, i) < density ? a[i] : 0;
  }

  double Error(const std::function<float(float)>& round = std::identity()) const {
    std::vector<double> expected(c.size(), kUntouched);
    for (int64_t i = 0; i < product.m; ++i) {
      for (int64_t j = 0; j < product.n; ++j) {
        double& sum = expected[i * product.c_stride + j] = 0;
        for (int64_t l = 0; l < product.k; ++l)
          sum += double{round(*product.a.From(i, l).values)} * round(*product.b.From(l, j).values);
      }
    }
    return Difference(c, expected);
  }

  std::vector<float> a;
  std::vector<float> b;
  std::vector<float> c;
  Product product;
};

float AsBf16(float value) {
  uint16_t bits = 0;
  RoundToBf16(1, &value, &bits);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

TEST_CASE("sparse products are right on every instruction set, and equal for 1 and 3 threads",
          "[sparse_products]") {
  SKIP_UNLESS(SparsePanel() > 0, "this CPU has no sparse products");
  const uint64_t seed = GENERATE(range(0, 18));
  const auto draw = [&](int i, int most) {
    return 1 + static_cast<int64_t>(RandomBits(seed, i) % most);
  };
  ThreadPool one(1);
  ThreadPool three(3);
  SparseProducts alone(one);
  SparseProducts together(three);
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    if (SparsePanel() == 0) continue;
    Case test(draw(0, seed < 3 ? 600 : 70), draw(1, 5) * SparsePanel(), draw(2, 150),
              static_cast<int>(seed % 3), static_cast<float>(seed % 5) / 4);
    CAPTURE(seed, hwy::TargetName(target));
    const double squares = alone.Multiply(test.product);
    CHECK(test.Error() < 2e-5);
    const std::vector<float> first = test.c;
    CHECK(together.Multiply(test.product) == squares);
    CHECK((test.c == first));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("zeros are skipped only where they are many, and a NaN is never skipped",
          "[sparse_products]") {
  SKIP_UNLESS(SparsePanel() > 0, "this CPU has no sparse products");
  CHECK(SparseProducts::Columns(Case(128, 300, 128, 0, 1).product) == 0);
  CHECK(SparseProducts::Columns(Case(8, 300, 128, 0, 0).product) == 0);
  Case test(128, 256, 128, 0, 0.5F);
  CHECK(SparseProducts::Columns(test.product) == 256);
  test.a[5] = NAN;
  ThreadPool pool(1);
  SparseProducts(pool).Multiply(test.product);
  CHECK(std::ranges::count_if(test.c, [](float value) { return std::isnan(value); }) == 256);
}

TEST_CASE("a step's gradient norm is right, whichever products made the gradient", "[products]") {
  const Job job =
      SmallJob({"model.layers=[dense: {units: 150, activation: relu}, dense: {units: 140, "
                "activation: relu}, dense: {units: 3}]"});
  const JobData data = SmallData(job, 128);
  TrainingDevice cpu = OpenCpu(2);
  Replica replica = Must(Replica::Create(job, data.manifest, *cpu.device));
  Network network = Must(Network::Create(job.model, data.train.inputs.width, 128, 0, cpu));
  std::vector<const float*> weights;
  std::vector<float*> gradients;
  for (size_t i = 0; i < data.manifest.tensors.size(); ++i) {
    weights.push_back(replica.tensor(i).weights);
    gradients.push_back(replica.tensor(i).gradient);
  }
  Batch batch;
  data.train.Gather(128, std::identity(), batch);
  for (int step = 0; step < 2; ++step) {
    double expected = 0;
    int known = 0;
    const double* loss =
        network.Train(batch, 0, weights, gradients, [&](size_t i, std::optional<double> squares) {
          for (const float value : std::span(gradients[i], data.manifest.tensors[i].size()))
            expected += value * value;
          known += squares ? 1 : 0;
          replica.GradientReady(i, squares);
        });
    Must(replica.OptimizeAndCompress(loss, 1, 0.01));
    CHECK(known == (SparsePanel() > 0 ? 1 : 0));
    CHECK(std::abs(replica.stats().sums.gradient_squares / expected - 1) < 1e-5);
  }
}

// Each use repeats the test case for every form of product, at sizes on both sides of a tile's
// edge.
Case AnyDenseCase() {
  const int form = GENERATE(0, 1, 2);
  const auto [m, n, k] =
      GENERATE(std::array{1, 1, 1}, std::array{33, 290, 47}, std::array{301, 10, 64});
  UNSCOPED_INFO("form " << form << ", " << m << " x " << n << " x " << k);
  return {m, n, k, form, 1};
}

TEST_CASE("dense products are right across tile edges", "[products]") {
  ThreadPool pool(2);
  Case test = AnyDenseCase();
  DenseProducts(pool).Multiply(test.product);
  CHECK(test.Error() < 2e-5);
}

TEST_CASE("bfloat16 products are right across tile edges", "[bf16_products]") {
  SKIP_UNLESS(Bf16Products::Possible(), "oneDNN has no bfloat16 on this CPU");
  ThreadPool pool(2);
  Case test = AnyDenseCase();
  Bf16Products(pool).Multiply(test.product);
  CHECK(test.Error(AsBf16) < 2e-5);
}

TEST_CASE("factors round to the nearest bfloat16, ties to even, and stay NaN", "[products]") {
  const auto [in, out] = GENERATE(table<uint32_t, uint16_t>({{0x3f808000, 0x3f80},
                                                             {0x3f818000, 0x3f82},
                                                             {0xbf808001, 0xbf81},
                                                             {0xff800000, 0xff80},
                                                             {0x7f800001, 0x7fc0},
                                                             {0xffffffff, 0x7fc0}}));
  const std::vector<float> values(37, std::bit_cast<float>(in));
  std::vector<uint16_t> rounded(values.size());
  RoundToBf16(values.size(), values.data(), rounded.data());
  CHECK(rounded == std::vector<uint16_t>(values.size(), out));
}

}  // namespace
}  // namespace weir
