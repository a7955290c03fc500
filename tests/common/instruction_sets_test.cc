// Compares each vectorised path that this CPU can run with the scalar path.
#include <hwy/targets.h>

#include <set>

#include "common/params/device/cpu_passes.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "worker/cpu/layer_passes.h"

namespace weir {
namespace {

constexpr uint32_t kSize = 1003;

// Calls `compute` on every instruction set, and `check` with its result and the scalar one.
template <typename Compute, typename Check>
void AgainstScalar(Compute compute, Check check) {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  REQUIRE((targets.back() == HWY_SCALAR || targets.back() == HWY_EMU128));
  hwy::SetSupportedTargetsForTest(targets.back());
  const std::vector<float> scalar = compute();
  std::set<std::string> seen;
  for (const auto target : targets) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    CAPTURE(InstructionSet());
    seen.insert(InstructionSet());
    check(compute(), scalar);
  }
  hwy::SetSupportedTargetsForTest(0);
  CHECK(seen.size() == targets.size());
}

void Same(const std::vector<float>& vector, const std::vector<float>& scalar) {
  CHECK(vector == scalar);
}

void Close(const std::vector<float>& vector, const std::vector<float>& scalar) {
  CHECK(Difference(vector, scalar) < 1e-6);
}

TEST_CASE("the dense pass stores and collects the same bits on every instruction set",
          "[instruction_sets]") {
  const std::string settings =
      GENERATE("type: sgd, momentum: 0.5, nesterov: true", "type: adagrad",
               "type: rmsprop, momentum: 0.5", "type: adam", "type: adamw");
  const OptimizerSpec spec =
      SmallJob({"training.optimizer={weight_decay: 0.1, " + settings + "}"}).training.optimizer;
  const auto compute = [&] {
    std::vector<float> all = RandomFloats(size_t{7} * kSize + kCandidateSlack, 1);
    const auto array = [&](size_t i) { return &all[i * kSize]; };
    for (size_t i = 0; i < kSize; ++i) array(4)[i] = std::abs(array(4)[i]);
    std::vector<uint32_t> positions(kSize + kCandidateSlack);
    const BlockArrays block{kSize,
                            {},
                            array(0),
                            array(1),
                            array(2),
                            spec.keeps_momentum() ? array(3) : nullptr,
                            spec.keeps_squares() ? array(4) : nullptr,
                            array(5)};
    const PassResult result =
        DensePass(block, MakeOptimizerStep(spec, 3, 0.1), 0.8F, {positions.data(), array(6)});
    all.resize(size_t{6} * kSize + result.candidates);
    for (size_t i = 0; i < result.candidates; ++i) all.push_back(static_cast<float>(positions[i]));
    CHECK(std::abs(result.residual_squares / SumSquares({block.residual, kSize}) - 1) < 1e-5);
    return all;
  };
  AgainstScalar(compute, Same);
}

TEST_CASE("local weights that bypass the cache are right at any alignment", "[instruction_sets]") {
  const size_t offset = GENERATE(range(0, 16));
  const auto compute = [&] {
    std::vector<float> weights = RandomFloats(kSize, 1);
    std::vector<float> residual = RandomFloats(kSize, 2);
    alignas(64) std::array<float, kSize + 16> memory{};
    const BlockArrays block{.size = kSize,
                            .weights = weights.data(),
                            .residual = residual.data(),
                            .local_weights = &memory[offset]};
    std::vector<uint32_t> positions(kSize + kCandidateSlack);
    std::vector<float> values(positions.size());
    DensePass(block, {}, /*threshold=*/2, {positions.data(), values.data()}, /*bypass_cache=*/true);
    std::ranges::transform(weights, residual, weights.begin(), std::plus());
    CHECK(std::equal(weights.begin(), weights.end(), block.local_weights));
    return std::vector(memory.begin(), memory.end());
  };
  AgainstScalar(compute, Same);
}

TEST_CASE("the cut of a selection is right on every instruction set, with or without ties",
          "[instruction_sets]") {
  std::vector<float> values = RandomFloats(kSize, 4);
  if (GENERATE(false, true))
    std::ranges::transform(values, values.begin(), [](float v) { return std::round(4 * v); });
  const size_t count = GENERATE(1, 17, 500, kSize);
  std::vector<float> sorted(kSize);
  std::ranges::transform(values, sorted.begin(), [](float value) { return std::abs(value); });
  std::ranges::sort(sorted, std::greater());
  const auto compute = [&] {
    const SelectionCut cut = FindCut(values, count);
    CHECK(cut.magnitude == sorted[count - 1]);
    CHECK(std::cmp_equal(cut.ties,
                         std::ranges::count(std::span(sorted).first(count), cut.magnitude)));
    return std::vector{cut.magnitude};
  };
  AgainstScalar(compute, Same);
}

TEST_CASE("moving, adding and transposing give the same bits on every instruction set",
          "[instruction_sets]") {
  const bool bf16 = GENERATE(false, true);
  const auto compute = [&] {
    std::vector<float> all = RandomFloats(size_t{4} * kSize, 2);
    const auto array = [&](size_t i) { return &all[i * kSize]; };
    MoveValues(array(0), bf16, {array(1), kSize});
    AddValues({array(1), kSize}, -1, array(2));
    Transpose(35, 26, array(2), 27, array(3), 37);
    return all;
  };
  AgainstScalar(compute, Same);
}

TEST_CASE("activations and sums agree to rounding on every instruction set", "[instruction_sets]") {
  const Activation activation =
      GENERATE(Activation::kNone, Activation::kRelu, Activation::kSigmoid, Activation::kTanh);
  const auto compute = [&] {
    std::vector<float> all = RandomFloats(size_t{3} * kSize, 3, 2);
    const auto array = [&](size_t i) { return &all[i * kSize]; };
    ActivateValues(activation, kSize, array(0), array(1), array(0));
    MultiplyBySlope(activation, kSize, array(0), array(2));
    all.push_back(static_cast<float>(SumSquares({array(1), kSize})));
    return all;
  };
  AgainstScalar(compute, Close);
}

}  // namespace
}  // namespace weir
