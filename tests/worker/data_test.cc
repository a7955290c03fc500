#include <numeric>
#include <set>

#include "common/base/shuffle.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "worker/data/batch_source.h"
#include "worker/data/scaling.h"

namespace weir {
namespace {

std::vector<int64_t> Epoch(uint64_t seed, int64_t rows, int64_t epoch) {
  std::vector<int64_t> order(rows);
  for (int64_t i = 0; i < rows; ++i) order[i] = ShuffledRow(seed, rows, epoch * rows + i);
  return order;
}

TEST_CASE("an epoch holds every row once", "[data]") {
  const int64_t rows = GENERATE(1, 2, 3, 4, 77, 1024, 1025, 60'000);
  std::vector<int64_t> order = Epoch(5, rows, 3);
  std::ranges::sort(order);
  std::vector<int64_t> all(rows);
  std::iota(all.begin(), all.end(), 0);
  CHECK(order == all);
}

TEST_CASE("epochs and seeds shuffle differently, and mix sorted rows well", "[data]") {
  const std::vector<int64_t> order = Epoch(0, 60'000, 0);
  CHECK(order != Epoch(0, 60'000, 1));
  CHECK(order != Epoch(1, 60'000, 0));
  std::array<int, 10> tenths{};
  for (size_t i = 0; i < 2000; ++i) ++tenths[order[i] / 6000];
  CHECK(std::ranges::min(tenths) > 150);
  CHECK(std::ranges::max(tenths) < 250);
}

TEST_CASE("each normalisation gives its textbook values, and leaves constant columns finite",
          "[data]") {
  const Dataset inputs{FloatArray(std::array{-4.0F, 7.0F, 0.0F, 7.0F, 1.0F, 7.0F}, 2)};
  const auto first_row = [&](Normalize normalize) {
    std::vector<float> row = {-4, 7};
    ApplyScaling(FitScaling(inputs, normalize), row);
    return row;
  };
  const double spread = std::sqrt(110.0 / 6);  // the deviation from 3, the mean of all six
  CHECK(Difference(first_row(Normalize::kNone), std::vector{-4.0, 7.0}) == 0);
  CHECK(Difference(first_row(Normalize::kGlobal), std::vector{-7 / spread, 4 / spread}) < 1e-6);
  CHECK(Difference(first_row(Normalize::kStandard), std::vector{-3 / std::sqrt(14.0 / 3), 0.0}) <
        1e-6);
  CHECK(Difference(first_row(Normalize::kMinMax), std::vector{0.0, 0.0}) < 1e-6);
  CHECK(Difference(first_row(Normalize::kMaxAbs), std::vector{-1.0, 1.0}) < 1e-6);

  // The first row has the minima, which kMinMax takes to 0 whatever its scale is.
  std::vector<float> last_row = {1, 7};
  ApplyScaling(FitScaling(inputs, Normalize::kMinMax), last_row);
  CHECK(Difference(last_row, std::vector{1.0, 0.0}) < 1e-6);
}

TEST_CASE("a batch is its lease's rows, whether or not it was prepared ahead", "[data]") {
  std::vector<float> numbers(50);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const Dataset data{FloatArray(numbers, 1), FloatArray(numbers, 1)};
  BatchSource source(data, 9, 8, std::pmr::new_delete_resource());
  for (int64_t begin = 0; begin < 2000; begin += 5) {
    const Lease announced{begin % 3 == 0 ? begin + 10 : begin + 5, 5};  // sometimes wrong
    const Batch& batch = source.Take({begin, 5}, announced);
    std::this_thread::yield();
    REQUIRE(batch.rows == 5);
    REQUIRE(batch.inputs == batch.targets);
    for (int64_t i = 0; i < 5; ++i) REQUIRE(batch.inputs[i] == ShuffledRow(9, 50, begin + i));
  }
}

}  // namespace
}  // namespace weir
