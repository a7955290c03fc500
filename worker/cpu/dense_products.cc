#include "worker/cpu/dense_products.h"

#include <dnnl.h>

#include "common/base/status.h"
#include "worker/cpu/layer_passes.h"

namespace weir {
namespace {

constexpr int64_t kLeastTransposedSide = 32;

}  // namespace

void MultiplyOnThisThread(const Product& p, bool add) {
  KeepOneDnnOnThisThread();
  const dnnl_status_t status =
      dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.m, p.n, p.k, 1,
                 p.a.values, p.a.stride, p.b.values, p.b.stride, add ? 1 : 0, p.c, p.c_stride);
  Require(status == dnnl_success, "oneDNN accepts our products");
}

void DenseProducts::Multiply(const Product& product) {
  const bool by_rows = product.a.transposed;
  if (!by_rows && product.b.transposed && std::min(product.m, product.n) >= kLeastTransposedSide)
    return MultiplyTransposed(product);
  ForTiles(pool_, by_rows ? product.m : product.n, kTileSide,
           [&](int64_t at, int64_t count, size_t) {
             MultiplyOnThisThread(by_rows ? product.Rows(at, count) : product.Columns(at, count));
           });
}

// Computes c^T = b^T a^T, in which oneDNN sees no transposed factor. That is a third faster, which
// more than pays for transposing a and c here.
void DenseProducts::MultiplyTransposed(const Product& p) {
  // An odd number of cache lines, so that successive rows fall into different cache sets.
  const int64_t stride =
      (p.m + kCacheLineFloats - 1) / kCacheLineFloats * kCacheLineFloats | kCacheLineFloats;
  float* a = transposed_.AtLeast((p.k + p.n) * stride);
  ForTiles(pool_, p.k, kTileSide, [&](int64_t at, int64_t count, size_t) {
    Transpose(p.m, count, p.a.values + at, p.a.stride, a + at * stride, stride);
  });
  ForTiles(pool_, p.n, kTileSide, [&](int64_t at, int64_t count, size_t) {
    float* c = a + (p.k + at) * stride;
    MultiplyOnThisThread(
        {count, p.m, p.k, {p.b.From(0, at).values, p.b.stride}, {a, stride}, c, stride});
    Transpose(count, p.m, c, stride, p.c + at, p.c_stride);
  });
}

}  // namespace weir
