#include "worker/cpu/layer_passes.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/cpu/layer_passes.cc"
#include <hwy/foreach_target.h>  // includes this file again for each instruction set
#include <hwy/highway.h>

// This must come after highway.h, and is included again for each instruction set.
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
  // Tanh and sigmoid are flat beyond this bound, and the range of Exp ends soon after it.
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

constexpr size_t kStrip = 16;  // rows transposed at a time, so that whole cache lines are written

#if HWY_TARGET != HWY_SCALAR
// Loads four values from every fourth row, until the vector is full.
template <typename D>
HWY_INLINE hn::Vec<D> LoadQuads(D d, const float* in, size_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, in);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadQuads(half, in + hn::Lanes(half) * stride, stride),
                       LoadQuads(half, in, stride));
  }
}
#endif

// Transposes four columns of a strip. Each 128-bit part of a vector transposes its own 4 x 4
// square.
HWY_INLINE void TransposeColumns(const float* in, size_t in_stride, float* out, size_t out_stride) {
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < 4 * kStrip; ++i)
    out[i % 4 * out_stride + i / 4] = in[i / 4 * in_stride + i % 4];
#else
  const hn::CappedTag<float, HWY_HAVE_SCALABLE ? 4 : kStrip> d;
  for (size_t r = 0; r < kStrip; r += hn::Lanes(d)) {
    const auto row0 = LoadQuads(d, in + r * in_stride, in_stride);
    const auto row1 = LoadQuads(d, in + (r + 1) * in_stride, in_stride);
    const auto row2 = LoadQuads(d, in + (r + 2) * in_stride, in_stride);
    const auto row3 = LoadQuads(d, in + (r + 3) * in_stride, in_stride);
    const auto left02 = hn::InterleaveLower(d, row0, row2);
    const auto left13 = hn::InterleaveLower(d, row1, row3);
    const auto right02 = hn::InterleaveUpper(d, row0, row2);
    const auto right13 = hn::InterleaveUpper(d, row1, row3);
    hn::StoreU(hn::InterleaveLower(d, left02, left13), d, out + r);
    hn::StoreU(hn::InterleaveUpper(d, left02, left13), d, out + out_stride + r);
    hn::StoreU(hn::InterleaveLower(d, right02, right13), d, out + 2 * out_stride + r);
    hn::StoreU(hn::InterleaveUpper(d, right02, right13), d, out + 3 * out_stride + r);
  }
#endif
}

template <typename D>
HWY_INLINE void RoundRange(D d, const float* in, uint16_t* out, size_t begin, size_t end) {
  const hn::RebindToUnsigned<D> du;
  const hn::RebindToSigned<D> di;
  const hn::Rebind<uint16_t, D> narrow;
  for (size_t i = begin; i < end; i += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, in + i);
    const auto bits = hn::BitCast(du, hn::IfThenElse(hn::Eq(value, value), value, hn::Set(d, NAN)));
    const auto half =
        hn::Add(hn::Set(du, 0x7fff), hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1)));
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(di, hn::ShiftRight<16>(hn::Add(bits, half)))),
               narrow, out + i);
  }
}

void RoundToBf16For(size_t count, const float* in, uint16_t* out) {
  const size_t whole = count - count % hn::Lanes(Wide());
  RoundRange(Wide(), in, out, 0, whole);
  RoundRange(Single(), in, out, whole, count);
}

void TransposeFor(size_t rows, size_t columns, const float* in, size_t in_stride, float* out,
                  size_t out_stride) {
  const size_t strip_rows = rows - rows % kStrip;
  const size_t square_columns = columns - columns % 4;
  for (size_t strip = 0; strip < strip_rows; strip += kStrip) {
    for (size_t c = 0; c < square_columns; c += 4) {
      TransposeColumns(in + strip * in_stride + c, in_stride, out + c * out_stride + strip,
                       out_stride);
    }
  }
  for (size_t c = 0; c < columns; ++c) {
    for (size_t r = c < square_columns ? strip_rows : 0; r < rows; ++r)
      out[c * out_stride + r] = in[r * in_stride + c];
  }
}

}  // namespace
}  // namespace weir::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weir {

HWY_EXPORT(ActivateValuesFor);
HWY_EXPORT(MultiplyBySlopeFor);
HWY_EXPORT(TransposeFor);
HWY_EXPORT(RoundToBf16For);

void RoundToBf16(size_t count, const float* in, uint16_t* out) {
  HWY_DYNAMIC_DISPATCH(RoundToBf16For)(count, in, out);
}

void Transpose(size_t rows, size_t columns, const float* in, size_t in_stride, float* out,
               size_t out_stride) {
  HWY_DYNAMIC_DISPATCH(TransposeFor)(rows, columns, in, in_stride, out, out_stride);
}

void ActivateValues(Activation activation, size_t count, const float* x, const float* bias,
                    float* y) {
  HWY_DYNAMIC_DISPATCH(ActivateValuesFor)(activation, count, x, bias, y);
}

void MultiplyBySlope(Activation activation, size_t count, const float* y, float* gradient) {
  HWY_DYNAMIC_DISPATCH(MultiplyBySlopeFor)(activation, count, y, gradient);
}

}  // namespace weir
#endif
