#include "common/params/codec/codec.h"

#include <hwy/targets.h>
#include <rapidcheck.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <random>

#include "common/params/blocks/layout.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace weir {
namespace {

struct Sample {
  std::vector<uint32_t> sizes;
  std::vector<Delta> deltas;
  std::string payload;
};

// Returns a random payload. Sizes and densities range over many orders of magnitude, and some
// entries are close together.
Sample RandomMessage(std::mt19937& random, uint32_t size_bits) {
  Sample sample;
  for (size_t blocks = 1 + random() % 4; blocks > 0; --blocks) {
    const uint32_t limit = 1U << random() % (size_bits + 1);
    const uint32_t size = random() % 4 == 0 ? limit : 1 + random() % limit;
    Delta delta;
    if (random() % 4 == 0) {
      delta.bf16 = random() % 2 == 0;
      // A mask is used because GCC 12.2 compiles a conditional around bit_cast to the wrong branch.
      const uint32_t kept = delta.bf16 ? 0xffff0000U : 0xffffffffU;
      for (const float value : RandomFloats(size, random())) {
        delta.values.push_back(std::bit_cast<float>(std::bit_cast<uint32_t>(value) & kept));
      }
    } else {
      const uint32_t spacing = 1U << random() % (size_bits + 1);
      for (uint32_t at = random() % size; at < size; at += 1 + random() % spacing) {
        if (random() % 8 != 0) delta.entries.push_back(at << 1 | random() % 2);
      }
      if (!delta.entries.empty())
        delta.magnitude = std::ldexp(1.5F, static_cast<int>(random() % 200) - 100);
    }
    AppendDelta(delta, size, sample.payload,
                random() % 3 == 0 ? SparseForm::kInterleaved : SparseForm::kSplit);
    sample.sizes.push_back(size);
    sample.deltas.push_back(delta);
  }
  return sample;
}

// Decodes from the very end of readable memory, so that reading one byte too many crashes.
StatusOr<std::vector<Delta>> DecodeAtGuardPage(std::string_view payload,
                                               std::span<const uint32_t> sizes) {
  constexpr size_t kPage = 1 << 16;
  const size_t readable = (payload.size() / kPage + 1) * kPage;
  auto* memory = static_cast<char*>(
      mmap(nullptr, readable + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(memory, readable, PROT_READ | PROT_WRITE);
  char* copy = memory + readable - payload.size();
  std::ranges::copy(payload, copy);
  std::vector<Delta> deltas(sizes.size());
  std::vector<EncodedDelta> encoded;
  const Status status = FindAllDeltas({copy, payload.size()}, sizes, encoded);
  for (size_t i = 0; status.ok() && i < sizes.size(); ++i) DecodeDelta(encoded[i], deltas[i]);
  munmap(memory, readable + kPage);
  WEIR_TRY(status);
  return deltas;
}

bool SafeToApply(const Delta& delta, uint32_t size) {
  const auto sendable = [](float value) {
    return std::isfinite(value) && std::abs(value) >= kLeastSent;
  };
  int64_t last = -1;
  for (const uint32_t entry : delta.entries) {
    if (entry / 2 <= last || entry / 2 >= size || !sendable(delta.magnitude)) return false;
    last = entry / 2;
  }
  return (delta.values.empty() || delta.values.size() == size) &&
         std::ranges::all_of(delta.values,
                             [&](float value) { return value == 0 || sendable(value); });
}

TEST_CASE("decoding returns the deltas that were encoded", "[codec]") {
  CHECK(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    const Sample sample = RandomMessage(random, 18);
    const std::vector<Delta> decoded = Must(DecodeAtGuardPage(sample.payload, sample.sizes));
    RC_ASSERT(decoded == sample.deltas);
  }));
}

TEST_CASE("encoded entries never exceed MaxSparseBytes", "[codec]") {
  CHECK(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    const Sample sample = RandomMessage(random, 18);
    const Delta& delta = sample.deltas[0];
    RC_PRE(!delta.entries.empty());
    std::string bytes;
    AppendDelta(delta, sample.sizes[0], bytes);
    RC_ASSERT(bytes.size() <= MaxSparseBytes(sample.sizes[0], delta.entries.size()));
  }));
}

TEST_CASE("a message cut short or padded is refused", "[codec]") {
  CHECK(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    const Sample sample = RandomMessage(random, 7);
    for (size_t length = 1; length < sample.payload.size(); ++length) {
      RC_ASSERT(!DecodeAtGuardPage(sample.payload.substr(0, length), sample.sizes).ok());
    }
    RC_ASSERT(!DecodeAtGuardPage(sample.payload + '\0', sample.sizes).ok());
  }));
}

TEST_CASE("a damaged message is refused, or is still safe to apply", "[codec]") {
  int refused = 0;
  CHECK(rc::check([&](uint32_t seed) {
    std::mt19937 random(seed);
    Sample sample = RandomMessage(random, 10);
    for (int damage = 0; damage < 40; ++damage) {
      const size_t reach = random() % 2 == 0 ? 8 : sample.payload.size();  // headers, or anywhere
      const std::array<uint32_t, 4> bytes = {0, 0xff, static_cast<uint32_t>(random() % 24),
                                             static_cast<uint32_t>(random())};
      sample.payload[random() % std::min(reach, sample.payload.size())] =
          static_cast<char>(bytes[random() % 4]);
      const StatusOr<std::vector<Delta>> deltas = DecodeAtGuardPage(sample.payload, sample.sizes);
      refused += deltas.ok() ? 0 : 1;
      for (size_t i = 0; deltas.ok() && i < deltas->size(); ++i)
        RC_ASSERT(SafeToApply((*deltas)[i], sample.sizes[i]));
    }
  }));
  CHECK(refused > 1000);
}

TEST_CASE("values that could make replicas differ are refused", "[codec]") {
  const float value = GENERATE(NAN, INFINITY, kLeastSent / 2, 1e-40F);
  const Delta delta =
      GENERATE_COPY(Delta{.entries = {0}, .magnitude = value}, Delta{.values = {value}});
  std::string bytes;
  AppendDelta(delta, 1, bytes);
  CHECK_FALSE(DecodeAtGuardPage(bytes, std::array{1U}).ok());
}

TEST_CASE("the example in docs/protocol.md encodes to the bytes that it shows", "[codec]") {
  const Delta delta{.entries = {2 * 3, 2 * 12 + 1, 2 * 14}, .magnitude = 0.5F};
  std::string bytes;
  AppendDelta(delta, 16, bytes, SparseForm::kInterleaved);
  CHECK(bytes == std::string("\x04\x03\x00\x00\x00\x3f\x06\x1d", 8));
  bytes.clear();
  AppendDelta(delta, 16, bytes, SparseForm::kSplit);
  CHECK(bytes == std::string("\x17\x03\x00\x00\x00\x3f\xa6\x30", 8));
}

TEST_CASE("both forms take the same bytes, and every instruction set codes them alike", "[codec]") {
  CHECK(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    const Sample sample = RandomMessage(random, 16);
    const auto encode = [&](SparseForm form) {
      std::string bytes;
      for (size_t i = 0; i < sample.sizes.size(); ++i)
        AppendDelta(sample.deltas[i], sample.sizes[i], bytes, form);
      return bytes;
    };
    const std::string split = encode(SparseForm::kSplit);
    RC_ASSERT(Must(Interleave(split, sample.sizes)) == encode(SparseForm::kInterleaved));
    RC_ASSERT(split.size() == encode(SparseForm::kInterleaved).size());
    bool alike = true;
    for (const auto target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      hwy::GetChosenTarget().Update(target);
      alike = alike && encode(SparseForm::kSplit) == split &&
              Must(DecodeAtGuardPage(split, sample.sizes)) == sample.deltas;
    }
    hwy::SetSupportedTargetsForTest(0);
    RC_ASSERT(alike);
  }));
}

TEST_CASE("the size bound is a bitmap for many entries, and under 12 bits each for few",
          "[codec]") {
  CHECK(MaxSparseBytes(8000, 4000) == 7 + (8000 + 4000) / 8);
  CHECK(MaxSparseBytes(kMaxBlockSize, 730) * 8 < size_t{730} * 12);
}

}  // namespace
}  // namespace weir
