#include "worker/cpu/bf16_products.h"

#include <array>
#include <dnnl.hpp>
#include <map>

#include "worker/cpu/layer_passes.h"

namespace weir {
namespace {

using Type = dnnl::memory::data_type;
using Order = dnnl::memory::format_tag;

constexpr size_t kMostShapes = 256;  // bounds the cache, since each short batch adds shapes

bool Has(dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }

// A factor in its memory order: `count` rows, or columns if it is transposed, of `width` values.
struct Lines {
  Lines(const Factor& factor, int64_t rows, int64_t columns)
      : factor(factor),
        count(factor.transposed ? columns : rows),
        width(factor.transposed ? rows : columns) {}

  // Rounds these lines to bfloat16, into a contiguous copy of the factor.
  void Round(int64_t first, int64_t lines, uint16_t* out) const {
    for (int64_t line = first; line < first + lines; ++line)
      RoundToBf16(width, factor.values + line * factor.stride, out + line * width);
  }

  Factor factor;
  int64_t count;
  int64_t width;
};

Lines LinesOf(const Product& p, bool of_a) {
  return of_a ? Lines(p.a, p.m, p.k) : Lines(p.b, p.k, p.n);
}

}  // namespace

class Bf16Products::Multiplier {
 public:
  // `shared` is a factor that is already rounded: a if `shares_a`, and otherwise b.
  void Multiply(const Product& p, bool shares_a, uint16_t* shared) {
    KeepOneDnnOnThisThread();
    const Lines own = LinesOf(p, !shares_a);
    uint16_t* rounded = rounded_.AtLeast(own.count * own.width);
    own.Round(0, own.count, rounded);
    const auto order = [](const Factor& factor) {
      return factor.transposed ? Order::ba : Order::ab;
    };
    const dnnl::memory a({{p.m, p.k}, Type::bf16, order(p.a)}, engine_,
                         shares_a ? shared : rounded);
    const dnnl::memory b({{p.k, p.n}, Type::bf16, order(p.b)}, engine_,
                         shares_a ? rounded : shared);
    const dnnl::memory c({{p.m, p.n}, Type::f32, {p.c_stride, 1}}, engine_, p.c);

    if (primitives_.size() > kMostShapes) primitives_.clear();
    dnnl::matmul& primitive =
        primitives_[{p.m, p.n, p.k, p.c_stride, p.a.transposed, p.b.transposed}];
    if (!primitive) {
#if DNNL_VERSION_MAJOR < 3
      primitive = dnnl::matmul({{a.get_desc(), b.get_desc(), c.get_desc()}, engine_});
#else
      primitive = dnnl::matmul({engine_, a.get_desc(), b.get_desc(), c.get_desc()});
#endif
    }
    primitive.execute(stream_, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
    stream_.wait();
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::tuple<int64_t, int64_t, int64_t, int64_t, bool, bool>, dnnl::matmul> primitives_;
  Scratch<uint16_t> rounded_;
};

bool Bf16Products::Native() { return Has(dnnl_cpu_isa_avx512_core_bf16); }
bool Bf16Products::Possible() { return Has(dnnl_cpu_isa_avx512_core); }

Bf16Products::Bf16Products(ThreadPool& pool) : pool_(pool), multipliers_(pool.size()) {}
Bf16Products::~Bf16Products() = default;

void Bf16Products::Multiply(const Product& product) {
  const bool shares_a = !product.a.transposed;
  const Lines lines = LinesOf(product, shares_a);
  uint16_t* shared = shared_.AtLeast(lines.count * lines.width);
  ForTiles(pool_, lines.count, kTileValues / lines.width + 1,
           [&](int64_t first, int64_t count, size_t) { lines.Round(first, count, shared); });
  ForTiles(pool_, shares_a ? product.n : product.m, kTileSide,
           [&](int64_t at, int64_t count, size_t thread) {
             multipliers_[thread].Multiply(
                 shares_a ? product.Columns(at, count) : product.Rows(at, count), shares_a, shared);
           });
}

}  // namespace weir
