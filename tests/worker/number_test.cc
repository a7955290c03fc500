#include "worker/table/number.h"

#include <random>

#include "tests/support/catch.h"
#include "worker/table/quick_number.h"

namespace weir {
namespace {

// Runs ParseQuickly on `cell`. `rest` is the remainder of the record, and `after` follows the
// record.
std::optional<float> Quickly(const std::string& cell, const std::string& rest,
                             const std::string& after = "") {
  const std::string text = cell + rest + after + std::string(kQuickNumberReach, '7');
  float value = 0;
  const char* stop =
      ParseQuickly(text.data(), text.data() + cell.size() + rest.size(), ',', '.', value);
  if (stop == nullptr) return std::nullopt;
  REQUIRE(stop == text.data() + cell.size());
  return value;
}

bool Agrees(const std::string& cell, float value) {
  char* end = nullptr;
  const auto expected = static_cast<float>(std::strtod(cell.c_str(), &end));
  return *end == 0 && std::bit_cast<uint32_t>(value) == std::bit_cast<uint32_t>(expected);
}

TEST_CASE("every number that the quick parser accepts has the value that strtod gives", "[data]") {
  std::mt19937 random(1);
  int taken = 0;
  for (int i = 0; i < 300'000; ++i) {
    std::string cell = random() % 2 == 0 ? "-" : "";
    for (auto count = random() % 10; count > 0; --count) cell += "00123456789"[random() % 11];
    if (random() % 4 != 0) cell += '.';
    for (auto count = random() % 19; count > 0; --count) cell += "00123456789"[random() % 11];
    if (random() % 8 == 0)
      cell.insert(random() % (cell.size() + 1), 1, "-.e /:\"\xb0"[random() % 8]);
    const std::optional<float> value =
        Quickly(cell, i % 2 == 0 ? ",1.5,2" : "", i % 3 == 0 ? ".5," : "");
    taken += value ? 1 : 0;
    if (value && !Agrees(cell, *value)) FAIL(cell);
  }
#ifdef __SSE2__
  CHECK(taken > 100'000);
#endif
}

TEST_CASE("numbers next to halfway between two floats are rounded the right way", "[data]") {
  std::mt19937 random(2);
  int taken = 0;
  int wrong = 0;
  for (int i = 0; i < 100'000; ++i) {
    const float below = std::uniform_real_distribution<float>(0, i % 2 == 0 ? 2 : 1e5F)(random);
    const double halfway = (double{below} + std::nextafter(below, 1e9F)) / 2;
    const std::string cell = fmt::format("{:.{}f}", halfway, 10 + random() % 7);
    const std::optional<float> value = Quickly(cell, "");
    taken += value ? 1 : 0;
    wrong += value && !Agrees(cell, *value) ? 1 : 0;
  }
  CHECK(wrong == 0);
#ifdef __SSE2__
  CHECK(taken > 10'000);  // a parser that declined them all would never be wrong
#endif
}

TEST_CASE("thousands are only read in whole groups of three", "[data]") {
  for (const char* text : {"1,234,567.5", "1.234.567,5", "1'234'567.5", "1\u00a0234\u00a0567,5"})
    CHECK(ParseNumber(text).value().value == 1234567.5);
  for (const char* text :
       {"1,23,456", "01.02.2024", "1 234", "0,123,456", "1,2345.5", "+-1", "1e", ""})
    CHECK(!ParseNumber(text));
}

}  // namespace
}  // namespace weir
