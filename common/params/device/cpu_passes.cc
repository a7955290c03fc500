#include "common/params/device/cpu_passes.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/params/device/cpu_passes.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weir::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each loop processes whole vectors, and then the remainder with the same code on one-lane vectors.
using Wide = hn::CappedTag<float, kCandidateSlack>;
using Single = hn::CappedTag<float, 1>;

// Applies the formula in optimizer_step.h to the vector of weights at index `i`. It updates the
// optimizer's state and returns the amount to subtract from the residual.
template <typename D>
HWY_INLINE hn::Vec<D> Optimize(D d, const BlockArrays& block, const OptimizerStep& step, size_t i) {
  using hn::Add, hn::Mul, hn::Set;
  auto g = Mul(hn::LoadU(d, block.gradient + i), Set(d, step.gradient_scale));
  if (step.clear_gradient) hn::StoreU(hn::Zero(d), d, block.gradient + i);
  const float* w = (block.local_weights != nullptr ? block.local_weights : block.weights) + i;
  if (step.coupled_decay != 0) g = Add(g, Mul(Set(d, step.coupled_decay), hn::LoadU(d, w)));

  auto direction = g;
  auto momentum = hn::Zero(d);
  if (block.momentum != nullptr) {
    momentum = Mul(Set(d, step.momentum_decay), hn::LoadU(d, block.momentum + i));
  }
  if (step.adam) {
    momentum = Add(momentum, Mul(Set(d, step.momentum_gain), g));
    direction = Mul(momentum, Set(d, step.momentum_correction));
  }
  if (block.squares != nullptr) {
    const auto squares = Add(Mul(Set(d, step.square_decay), hn::LoadU(d, block.squares + i)),
                             Mul(Mul(Set(d, step.square_gain), g), g));
    hn::StoreU(squares, d, block.squares + i);
    direction = hn::Div(
        direction, Add(Mul(hn::Sqrt(squares), Set(d, step.square_correction)), Set(d, step.eps)));
  }
  if (!step.adam) {
    momentum = Add(momentum, direction);
    direction =
        step.nesterov ? Add(direction, Mul(Set(d, step.momentum_decay), momentum)) : momentum;
  }
  if (block.momentum != nullptr) hn::StoreU(momentum, d, block.momentum + i);
  if (step.decoupled_decay != 0) {
    direction = Add(direction, Mul(Set(d, step.decoupled_decay), hn::LoadU(d, w)));
  }
  return Mul(Set(d, step.rate), direction);
}

// Adds the step's change to the vector of the residual at index `i`, and writes the local weights.
// Returns the new residual.
template <typename D>
HWY_INLINE hn::Vec<D> Accumulate(D d, const BlockArrays& block, const OptimizerStep& step,
                                 bool bypass_cache, size_t i) {
  auto residual = hn::LoadU(d, block.residual + i);
  if (block.gradient != nullptr) {
    residual = hn::Sub(residual, Optimize(d, block, step, i));
    hn::StoreU(residual, d, block.residual + i);
  }
  if (block.local_weights == nullptr) return residual;
  const auto weights = hn::LoadU(d, block.weights + i);
  if (const float share = block.exact ? step.exact_share : step.moved_share; share != 0) {
    const auto moved = hn::Sub(hn::LoadU(d, block.local_weights + i), hn::Add(weights, residual));
    residual = hn::Add(residual, hn::Mul(hn::Set(d, share), moved));
    hn::StoreU(residual, d, block.residual + i);
  }
  const auto local = hn::Add(weights, residual);
  bypass_cache ? hn::Stream(local, d, block.local_weights + i)
               : hn::StoreU(local, d, block.local_weights + i);
  return residual;
}

// The pass only marks the large entries, with one bit each, so that it has no branch that depends
// on the data. Their positions and values are collected afterwards.
using MarkWord = uint64_t;
constexpr size_t kWordBits = 64;

// Calls `load` for each vector of the `count` weights from `first`, and returns their marks.
template <typename D, typename Load>
HWY_INLINE MarkWord MarkRange(D d, Load load, size_t first, size_t count, float threshold,
                              hn::Vec<D>& squares) {
  MarkWord word = 0;
  auto own = hn::Zero(d);
#pragma GCC unroll 8
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto residual = load(d, first + i);
    own = hn::MulAdd(residual, residual, own);
    MarkWord bits = 0;
    hn::StoreMaskBits(d, hn::Ge(hn::Abs(residual), hn::Set(d, threshold)),
                      reinterpret_cast<uint8_t*>(&bits));
    word |= bits << i;
  }
  squares = hn::Add(squares, own);
  return word;
}

// Marks a whole block, going through `streams` ranges of it side by side. It returns the number of
// marks. `marks` may point to memory of any type.
template <typename Load>
HWY_INLINE PassResult MarkBlock(Load load, size_t size, size_t streams, float threshold,
                                char* marks) {
  PassResult result{};
  const auto keep = [&](size_t index, MarkWord word) {
    std::memcpy(marks + index * sizeof(word), &word, sizeof(word));
    result.candidates += hwy::PopCount(word);
  };
  const Wide d;
  auto squares = hn::Zero(d);
  const size_t words = size / kWordBits;
  const size_t each = words / streams;
  for (size_t done = 0, stream = 0, offset = 0; done < words; ++done) {
    const size_t index = done < each * streams ? stream * each + offset : done;
    keep(index, MarkRange(d, load, index * kWordBits, kWordBits, threshold, squares));
    if (++stream == streams) stream = 0, ++offset;
  }
  auto rest = hn::Zero(Single());
  keep(words, MarkRange(Single(), load, words * kWordBits, size % kWordBits, threshold, rest));
  result.residual_squares = double{hn::GetLane(hn::SumOfLanes(d, squares))} + hn::GetLane(rest);
  return result;
}

// Writes the position of each mark. It writes kAtOnce positions for every word, however many marks
// the word has, so that it branches only for a word that has more.
template <size_t kAtOnce>
HWY_INLINE void ListMarks(const char* marks, size_t words, uint32_t* positions) {
  constexpr MarkWord kLastBit = MarkWord{1} << (kWordBits - 1);
  for (size_t index = 0; index < words; ++index) {
    MarkWord word = 0;
    std::memcpy(&word, marks + index * sizeof(word), sizeof(word));
    uint32_t* next = positions;
    positions += hwy::PopCount(word);
    do {
      for (size_t i = 0; i < kAtOnce; ++i, word &= word - 1)
        *next++ = index * kWordBits + hwy::Num0BitsBelowLS1Bit_Nonzero64(word | kLastBit);
    } while (word != 0);
  }
}

// `count` is the number of marks.
void Collect(const char* marks, size_t words, size_t count, const float* residual, Candidates out) {
  constexpr size_t kAhead = 48;
  if (count == 0) return;
  if (2 * count < words) {
    ListMarks<2>(marks, words, out.positions);
  } else if (count < 2 * words) {
    ListMarks<4>(marks, words, out.positions);
  } else {
    ListMarks<8>(marks, words, out.positions);
  }
  for (size_t i = 0; i < count; ++i) {
    __builtin_prefetch(residual + out.positions[std::min(i + kAhead, count - 1)]);
    out.values[i] = residual[out.positions[i]];
  }
}

template <typename D>
HWY_INLINE void MoveRange(D d, float* residual, bool bf16, float* values, size_t begin,
                          size_t end) {
  const hn::RebindToUnsigned<D> du;
  for (size_t i = begin; i < end; i += hn::Lanes(d)) {
    const auto held = hn::LoadU(d, residual + i);
    auto sent = hn::IfThenZeroElse(hn::Lt(hn::Abs(held), hn::Set(d, kLeastSent)), held);
    if (bf16) {  // rounds to the nearest, with ties to even
      const auto bits = hn::BitCast(du, sent);
      const auto half =
          hn::Add(hn::Set(du, 0x7fff), hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1)));
      sent = hn::BitCast(d, hn::And(hn::Add(bits, half), hn::Set(du, 0xffff0000)));
    }
    hn::StoreU(sent, d, values + i);
    hn::StoreU(hn::Sub(held, sent), d, residual + i);
  }
}

template <typename D>
HWY_INLINE void AddRange(D d, const float* values, float sign, float* target, size_t begin,
                         size_t end) {
  for (size_t i = begin; i < end; i += hn::Lanes(d)) {
    const auto change = hn::Mul(hn::Set(d, sign), hn::LoadU(d, values + i));
    hn::StoreU(hn::Add(hn::LoadU(d, target + i), change), d, target + i);
  }
}

size_t WholeVectors(size_t count) { return count - count % hn::Lanes(Wide()); }

// One core reads memory a third faster from about eight interleaved streams than from one.
constexpr size_t kSumStreams = 8;
constexpr size_t kPassStreams = 3;  // fewer, because each of these reads several arrays

size_t StreamLength(size_t count, size_t streams) { return WholeVectors(count / streams); }

// `block` and `step` are copied, so that the compiler knows that no store changes them. The marks
// are kept in `out.values` until the values replace them.
PassResult DensePassFor(const BlockArrays& arrays, const OptimizerStep& given, float threshold,
                        Candidates out, bool bypass_cache) {
  const BlockArrays block = arrays;
  const OptimizerStep step = given;
  char* marks = reinterpret_cast<char*>(out.values);
  PassResult result{};
  if (block.gradient == nullptr && block.local_weights == nullptr) {
    const auto load = [&](auto d, size_t i) HWY_ATTR { return hn::LoadU(d, block.residual + i); };
    result = MarkBlock(load, block.size, kSumStreams, threshold, marks);
  } else {
    const bool streams =
        bypass_cache &&
        reinterpret_cast<uintptr_t>(block.local_weights) % (hn::Lanes(Wide()) * sizeof(float)) == 0;
    const auto load = [&](auto d, size_t i) HWY_ATTR __attribute__((always_inline)) {
      return Accumulate(d, block, step, streams && hn::Lanes(d) > 1, i);
    };
    result = MarkBlock(load, block.size, kPassStreams, threshold, marks);
    if (streams) hwy::FlushStream();
  }
  Collect(marks, block.size / kWordBits + 1, result.candidates, block.residual, out);
  return result;
}

size_t CollectMarkedFor(std::span<const uint64_t> marks, const float* residual, Candidates out) {
  size_t count = 0;
  for (const MarkWord word : marks) count += hwy::PopCount(word);
  Collect(reinterpret_cast<const char*>(marks.data()), marks.size(), count, residual, out);
  return count;
}

// The bits of magnitudes, as integers, have the same order as the magnitudes.
int32_t MagnitudeBits(float value) { return std::bit_cast<int32_t>(value) & 0x7fffffff; }

size_t CountAbove(std::span<const float> values, int32_t bits) {
  const Wide d;
  const hn::RebindToSigned<Wide> di;
  const size_t whole = WholeVectors(values.size());
  auto counts = hn::Zero(di);
#pragma GCC unroll 4
  for (size_t i = 0; i < whole; i += hn::Lanes(d)) {
    const auto own = hn::BitCast(di, hn::Abs(hn::LoadU(d, &values[i])));
    counts = hn::Sub(counts, hn::VecFromMask(di, hn::Gt(own, hn::Set(di, bits))));
  }
  auto count = static_cast<size_t>(hn::GetLane(hn::SumOfLanes(di, counts)));
  for (const float value : values.subspan(whole)) count += MagnitudeBits(value) > bits ? 1 : 0;
  return count;
}

// A binary search, in which each step counts with vectors. Its speed does not depend on the number
// of equal values, of which a shard's residual has many.
SelectionCut FindCutFor(std::span<const float> values, size_t count) {
  int32_t low = std::numeric_limits<int32_t>::max();
  int32_t high = 0;
  for (const float value : values) {
    low = std::min(low, MagnitudeBits(value));
    high = std::max(high, MagnitudeBits(value));
  }
  size_t above_high = 0;
  while (low < high) {
    const int32_t middle = low + (high - low) / 2;
    if (const size_t above = CountAbove(values, middle); above >= count) {
      low = middle + 1;
    } else {
      high = middle;
      above_high = above;
    }
  }
  return {std::bit_cast<float>(high), count - above_high};
}

void MoveValuesFor(float* residual, bool bf16, std::span<float> values) {
  const size_t whole = WholeVectors(values.size());
  MoveRange(Wide(), residual, bf16, values.data(), 0, whole);
  MoveRange(Single(), residual, bf16, values.data(), whole, values.size());
}

void AddValuesFor(std::span<const float> values, float sign, float* target) {
  const size_t whole = WholeVectors(values.size());
  AddRange(Wide(), values.data(), sign, target, 0, whole);
  AddRange(Single(), values.data(), sign, target, whole, values.size());
}

double SumSquaresFor(std::span<const float> values) {
  const Wide d;
  const size_t length = StreamLength(values.size(), kSumStreams);
  auto even = hn::Zero(d);  // two independent sums hide the latency of the addition
  auto odd = hn::Zero(d);
  for (size_t offset = 0; offset < length; offset += hn::Lanes(d)) {
    for (size_t part = 0; part < kSumStreams; part += 2) {
      const auto first = hn::LoadU(d, &values[part * length + offset]);
      const auto second = hn::LoadU(d, &values[(part + 1) * length + offset]);
      even = hn::MulAdd(first, first, even);
      odd = hn::MulAdd(second, second, odd);
    }
  }
  double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(even, odd)));
  for (const float value : values.subspan(kSumStreams * length)) sum += value * value;
  return sum;
}

const char* InstructionSetFor() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace weir::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weir {

HWY_EXPORT(DensePassFor);
HWY_EXPORT(CollectMarkedFor);
HWY_EXPORT(FindCutFor);
HWY_EXPORT(MoveValuesFor);
HWY_EXPORT(AddValuesFor);
HWY_EXPORT(SumSquaresFor);
HWY_EXPORT(InstructionSetFor);

PassResult DensePass(const BlockArrays& block, const OptimizerStep& step, float threshold,
                     Candidates out, bool bypass_cache) {
  return HWY_DYNAMIC_DISPATCH(DensePassFor)(block, step, threshold, out, bypass_cache);
}

size_t CollectMarked(std::span<const uint64_t> marks, const float* residual, Candidates out) {
  return HWY_DYNAMIC_DISPATCH(CollectMarkedFor)(marks, residual, out);
}

SelectionCut FindCut(std::span<const float> values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(FindCutFor)(values, count);
}

void MoveValues(float* residual, bool bf16, std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(MoveValuesFor)(residual, bf16, values);
}

void AddValues(std::span<const float> values, float sign, float* target) {
  HWY_DYNAMIC_DISPATCH(AddValuesFor)(values, sign, target);
}

double SumSquares(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(SumSquaresFor)(values);
}

const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(InstructionSetFor)(); }

}  // namespace weir
#endif
