#include <numeric>

#include "common/base/random.h"
#include "common/params/blocks/budget.h"
#include "common/params/model_file.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

Manifest FashionModel() {
  const Job job =
      SmallJob({"model.layers=[dense: {units: 512}, dense: {units: 512}, dense: {units: 10}]"});
  return DescribeModel(job.model, {784});
}

TEST_CASE("blocks cover every tensor once, whatever the number of shards", "[blocks]") {
  const Manifest manifest{
      .tensors = {
          {"a", {1}}, {"b", {kMaxBlockSize}}, {"c", {kMaxBlockSize + 1}}, {"d", {1808, 1808}}}};
  const int shards = GENERATE(1, 2, 3, 40);
  const std::vector<Block> blocks = CutIntoBlocks(manifest, shards);
  const std::vector<Block> on_one = CutIntoBlocks(manifest, 1);
  REQUIRE(blocks.size() == 1 + 1 + 2 + 13);
  std::vector<int64_t> covered(manifest.tensors.size());
  std::vector<int64_t> load(shards);
  for (size_t id = 0; id < blocks.size(); ++id) {
    CHECK(blocks[id].offset == covered[blocks[id].tensor]);
    CHECK(blocks[id].offset % kBlockAlignment == 0);
    CHECK(blocks[id].size == on_one[id].size);
    CHECK(blocks[id].size <= kMaxBlockSize);
    covered[blocks[id].tensor] += blocks[id].size;
    load[blocks[id].shard] += blocks[id].size;
  }
  for (size_t i = 0; i < covered.size(); ++i) CHECK(covered[i] == manifest.tensors[i].size());
  CHECK(std::ranges::max(load) - std::ranges::min(load) <= kMaxBlockSize);
}

TEST_CASE("the rules use at least 98% of the byte budget and never exceed it", "[blocks]") {
  const Manifest manifest = FashionModel();
  const double ratio = GENERATE(30.0, 100.0, 1000.0, 5000.0);
  const std::vector<Block> blocks = CutIntoBlocks(manifest, 2);
  const std::vector<Rule> rules = PlanRules(manifest, blocks, {.ratio = ratio}, Direction::kPush);
  const double budget = 4 * 669'706 / ratio;
  CHECK(MaxEncodedBytes(blocks, rules) <= budget);
  CHECK(MaxEncodedBytes(blocks, rules) >= 0.98 * budget);
  for (size_t id = 0; id < blocks.size(); ++id) {
    if (blocks[id].size <= 5120) CHECK(rules[id].count >= 0.02 * blocks[id].size);
  }
}

TEST_CASE("a block's encoding follows the ratio, the direction and whether it is thresholded",
          "[blocks]") {
  Manifest manifest = FashionModel();
  const std::vector<Block> blocks = CutIntoBlocks(manifest, 1);
  const auto first = [&](const CompressionSpec& spec, Direction direction) {
    return PlanRules(manifest, blocks, spec, direction)[0].select;
  };
  CHECK(first({.ratio = 1}, Direction::kPush) == Select::kFloat32);
  CHECK(first({.ratio = 2}, Direction::kPush) == Select::kBf16);
  CHECK(first({.threshold = 0.1}, Direction::kPush) == Select::kFixed);
  CHECK(first({.threshold = 0.1}, Direction::kUpdate) == Select::kLargest);
  manifest.tensors[0].thresholded = false;
  CHECK(first({}, Direction::kPush) == Select::kFloat32);
}

TEST_CASE("the random number generator gives the first values of SplitMix64", "[blocks]") {
  CHECK(RandomBits(0, 0) == 0xe220a8397b1dcdafU);
  CHECK(RandomBits(0, 1) == 0x6e789e6aa1b965f4U);
}

TEST_CASE("first weights are uniform within one over the root of the fan-in", "[blocks]") {
  const Manifest manifest = FashionModel();
  const Block block = CutIntoBlocks(manifest, 1)[1];
  std::vector<float> values(block.size);
  DrawFirstWeights(manifest, block, 0, values);
  constexpr double kBound = 1.0 / 28;
  CHECK(std::abs(std::ranges::max(values) / kBound - 1) < 1e-3);
  CHECK(std::abs(std::ranges::min(values) / kBound + 1) < 1e-3);
  const double variance =
      std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / block.size;
  CHECK(std::abs(variance / (kBound * kBound / 3) - 1) < 0.01);

  std::vector<float> other_seed(block.size);
  DrawFirstWeights(manifest, block, 1, other_seed);
  CHECK(other_seed != values);
}

TEST_CASE("a manifest with an empty, negative or overflowing shape is refused", "[blocks]") {
  const std::vector<int64_t> shape =
      GENERATE(std::vector<int64_t>{0}, std::vector<int64_t>{-4, -4},
               std::vector<int64_t>{int64_t{1} << 32, int64_t{1} << 32});
  CHECK_FALSE(Validate({.tensors = {{"a", shape}}, .samples = 1}).ok());
  CHECK(Validate({.tensors = {{"a", {4, 4}}}, .samples = 1}).ok());
}

}  // namespace
}  // namespace weir
