#include "common/params/device/cpu_passes.h"

#include <hwy/cache_control.h>

#include <array>
#include <cstring>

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

// Processes kParts consecutive ranges of `length` weights from `begin`, interleaving them. Each
// range collects its candidates in its own part of `out`, and the parts are joined at the end.
// `block` and `step` are passed by value, so that the compiler knows that no store changes them.
template <size_t kParts, typename D>
HWY_INLINE void PassRange(D d, const BlockArrays block, const OptimizerStep step, float threshold,
                          Candidates out, bool bypass_cache, size_t begin, size_t length,
                          PassResult& result) {
  const hn::RebindToUnsigned<D> du;
  const auto lanes = hn::Iota(du, 0);
  auto squares = hn::Zero(d);
  std::array<size_t, kParts> counts{};
  for (size_t offset = 0; offset < length; offset += hn::Lanes(d)) {
    for (size_t part = 0, first = begin; part < kParts; ++part, first += length) {
      const auto residual = Accumulate(d, block, step, bypass_cache, first + offset);
      squares = hn::MulAdd(residual, residual, squares);
      const auto large = hn::Ge(hn::Abs(residual), hn::Set(d, threshold));
      if (hn::AllFalse(d, large)) continue;
      const auto positions = hn::Add(lanes, hn::Set(du, static_cast<uint32_t>(first + offset)));
      const size_t at = first + counts[part];
      hn::StoreU(hn::Compress(positions, hn::RebindMask(du, large)), du, out.positions + at);
      hn::StoreU(hn::Compress(residual, large), d, out.values + at);
      counts[part] += hn::CountTrue(d, large);
    }
  }
  for (size_t part = 0, first = begin; part < kParts; ++part, first += length) {
    std::memmove(out.positions + result.candidates, out.positions + first,
                 counts[part] * sizeof(uint32_t));
    std::memmove(out.values + result.candidates, out.values + first, counts[part] * sizeof(float));
    result.candidates += counts[part];
  }
  result.residual_squares += hn::GetLane(hn::SumOfLanes(d, squares));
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

PassResult DensePassFor(const BlockArrays& block, const OptimizerStep& step, float threshold,
                        Candidates out, bool bypass_cache) {
  const bool aligned =
      reinterpret_cast<uintptr_t>(block.local_weights) % (hn::Lanes(Wide()) * sizeof(float)) == 0;
  PassResult result{};
  const size_t length = StreamLength(block.size, kPassStreams);
  const size_t whole = WholeVectors(block.size);
  PassRange<kPassStreams>(Wide(), block, step, threshold, out, bypass_cache && aligned, 0, length,
                          result);
  if (bypass_cache) hwy::FlushStream();
  PassRange<1>(Wide(), block, step, threshold, out, false, kPassStreams * length,
               whole - kPassStreams * length, result);
  PassRange<1>(Single(), block, step, threshold, out, false, whole, block.size - whole, result);
  return result;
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
HWY_EXPORT(MoveValuesFor);
HWY_EXPORT(AddValuesFor);
HWY_EXPORT(SumSquaresFor);
HWY_EXPORT(InstructionSetFor);

PassResult DensePass(const BlockArrays& block, const OptimizerStep& step, float threshold,
                     Candidates out, bool bypass_cache) {
  return HWY_DYNAMIC_DISPATCH(DensePassFor)(block, step, threshold, out, bypass_cache);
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
