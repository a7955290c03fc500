#include "worker/cpu/layer_passes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/cpu/layer_passes.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

// After highway.h, for each target.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace weir::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::ScalableTag<float>;
using Single = hn::CappedTag<float, 1>;

// A NaN stays a NaN, so that divergence reaches the loss.
template <typename D>
HWY_INLINE hn::Vec<D> Activate(D d, Activation activation, hn::Vec<D> x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(d)), x);
  // Both curves are flat beyond this, and Exp's range ends soon after.
  const auto bounded = hn::Min(hn::Max(x, hn::Set(d, -80.0F)), hn::Set(d, 80.0F));
  const auto one = hn::Set(d, 1.0F);
  const auto y = activation == Activation::kTanh
                     ? hn::Tanh(d, bounded)
                     : hn::Div(one, hn::Add(one, hn::Exp(d, hn::Neg(bounded))));
  return hn::IfThenElse(hn::Eq(x, x), y, x);
}

template <typename D>
HWY_INLINE void ActivateRange(D d, Activation activation, const float* x, const float* bias,
                              float* y, size_t begin, size_t end) {
  for (size_t i = begin; i < end; i += hn::Lanes(d)) {
    auto value = hn::LoadU(d, x + i);
    if (bias != nullptr) value = hn::Add(value, hn::LoadU(d, bias + i));
    hn::StoreU(Activate(d, activation, value), d, y + i);
  }
}

template <typename D>
HWY_INLINE void SlopeRange(D d, Activation activation, const float* y, float* gradient,
                           size_t begin, size_t end) {
  const auto one = hn::Set(d, 1.0F);
  for (size_t i = begin; i < end; i += hn::Lanes(d)) {
    const auto output = hn::LoadU(d, y + i);
    auto value = hn::LoadU(d, gradient + i);
    if (activation == Activation::kRelu) {
      value = hn::IfThenElseZero(hn::Gt(output, hn::Zero(d)), value);
    } else if (activation == Activation::kSigmoid) {
      value = hn::Mul(value, hn::Mul(output, hn::Sub(one, output)));
    } else if (activation == Activation::kTanh) {
      value = hn::Mul(value, hn::Sub(one, hn::Mul(output, output)));
    }
    hn::StoreU(value, d, gradient + i);
  }
}

void ActivateValuesFor(Activation activation, size_t count, const float* x, const float* bias,
                       float* y) {
  const size_t whole = count - count % hn::Lanes(Wide());
  ActivateRange(Wide(), activation, x, bias, y, 0, whole);
  ActivateRange(Single(), activation, x, bias, y, whole, count);
}

void MultiplyBySlopeFor(Activation activation, size_t count, const float* y, float* gradient) {
  const size_t whole = count - count % hn::Lanes(Wide());
  SlopeRange(Wide(), activation, y, gradient, 0, whole);
  SlopeRange(Single(), activation, y, gradient, whole, count);
}

}  // namespace
}  // namespace weir::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weir {

HWY_EXPORT(ActivateValuesFor);
HWY_EXPORT(MultiplyBySlopeFor);

void ActivateValues(Activation activation, size_t count, const float* x, const float* bias,
                    float* y) {
  HWY_DYNAMIC_DISPATCH(ActivateValuesFor)(activation, count, x, bias, y);
}

void MultiplyBySlope(Activation activation, size_t count, const float* y, float* gradient) {
  HWY_DYNAMIC_DISPATCH(MultiplyBySlopeFor)(activation, count, y, gradient);
}

}  // namespace weir
#endif
