#include "common/params/blocks/budget.h"

#include <algorithm>
#include <cmath>

#include "common/params/codec/codec.h"

namespace weir {
namespace {

// Small blocks, such as biases and last layers, hold few weights but affect the loss most. They may
// send at least this fraction of their entries, and the extra bytes come out of the large blocks'
// budget.
constexpr uint32_t kSmallBlockSize = 8192;
constexpr double kSmallBlockDensity = 0.02;

// Returns the rule that sends the most entries of a block of `size` weights within `bytes`.
Rule RuleFor(uint32_t size, double bytes) {
  if (bytes >= 4.0 * size) return {.select = Select::kFloat32};
  if (bytes >= 2.0 * size) return {.select = Select::kBf16};
  // This binary search stops at half of the block. All entries of a sparse delta share one
  // magnitude, which approximates them worse once more than half are selected.
  uint32_t fits = 1;
  for (uint32_t too_many = (size + 1) / 2 + 1; fits + 1 < too_many;) {
    const uint32_t middle = (fits + too_many) / 2;
    (static_cast<double>(MaxSparseBytes(size, middle)) <= bytes ? fits : too_many) = middle;
  }
  return {.select = Select::kLargest, .count = fits};
}

std::vector<Rule> RulesForRatio(std::span<const Block> blocks, double ratio) {
  const auto even_bytes = [&](const Block& block) { return 4.0 * block.size / ratio; };
  const auto small_bytes = [&](const Block& block) {
    const auto least = static_cast<uint32_t>(std::ceil(kSmallBlockDensity * block.size));
    return std::max(even_bytes(block), static_cast<double>(MaxSparseBytes(block.size, least)));
  };
  double large = 0;
  double small_extra = 0;
  for (const Block& block : blocks) {
    if (block.size > kSmallBlockSize) {
      large += even_bytes(block);
    } else {
      small_extra += small_bytes(block) - even_bytes(block);
    }
  }
  // The large blocks always keep at least half of their budget.
  const double kept = large > 0 ? std::max(1 - small_extra / large, 0.5) : 1;
  std::vector<Rule> rules;
  for (const Block& block : blocks) {
    const bool small = block.size <= kSmallBlockSize;
    rules.push_back(RuleFor(block.size, small ? small_bytes(block) : kept * even_bytes(block)));
  }
  return rules;
}

}  // namespace

std::vector<Rule> PlanRules(const Manifest& manifest, std::span<const Block> blocks,
                            const CompressionSpec& compression, Direction direction) {
  std::vector<Rule> rules(blocks.size(), {.select = Select::kFloat32});
  if (compression.type == CompressionType::kBf16) {
    std::ranges::fill(rules, Rule{.select = Select::kBf16});
  } else if (compression.type == CompressionType::kThreshold) {
    if (direction == Direction::kPush && compression.threshold > 0) {
      const float threshold = std::max(static_cast<float>(compression.threshold), kLeastSent);
      std::ranges::fill(rules, Rule{.select = Select::kFixed, .threshold = threshold});
    } else {
      rules = RulesForRatio(blocks, compression.ratio);
    }
  }
  for (size_t id = 0; id < blocks.size(); ++id) {
    if (!manifest.tensors[blocks[id].tensor].thresholded) rules[id] = {.select = Select::kFloat32};
  }
  return rules;
}

bool TakesTurns(const Block& block, const Rule& rule) {
  return block.size > kSmallBlockSize && rule.select == Select::kLargest;
}

// In each of the other steps the block takes one byte, which says that it does not change. A budget
// that is too small for one entry has been rounded up, and `kMostBytesPerWeight` undoes that.
Rule RuleForTurn(const Block& block, const Rule& rule, int64_t period) {
  constexpr double kMostBytesPerWeight = 0.1;
  if (period == 1) return rule;
  const size_t bytes = (MaxBlockBytes(block.size, rule) - 1) * period + 1;
  return RuleFor(block.size,
                 std::min(static_cast<double>(bytes), kMostBytesPerWeight * block.size));
}

size_t MaxEncodedBytes(std::span<const Block> blocks, std::span<const Rule> rules) {
  size_t bytes = 0;
  for (size_t id = 0; id < blocks.size(); ++id) bytes += MaxBlockBytes(blocks[id].size, rules[id]);
  return bytes;
}

}  // namespace weir
