// Measures the lower limit for a training step's time. It runs only the step's matrix products,
// directly on oneDNN.
//
//   OMP_NUM_THREADS=1 bare_products BATCH INPUTS UNITS...
//
// It prints the seconds per step. Each product counts with its mean time on the faster of oneDNN's
// two interfaces, sgemm and the matmul primitive.
#include <algorithm>
#include <dnnl.hpp>
#include <functional>
#include <vector>

#include "common/base/random.h"
#include "common/base/time.h"
#include "common/params/device/cpu_device.h"

namespace weir {
namespace {

constexpr int kRepeats = 10;

struct Operand {
  float* values;
  bool transposed;
};

class Products {
 public:
  // Returns a matrix of random values, allocated as Weir allocates its own.
  float* Matrix(int64_t rows, int64_t columns) {
    float* values = memory_.emplace_back(device_.Allocate<float>(rows * columns).value()).get();
    for (int64_t i = 0; i < rows * columns; ++i) values[i] = RandomUnit(1, i) - 0.5F;
    return values;
  }

  // Adds the product of `a` (m x k) and `b` (k x n) to the products that are timed.
  void Add(int64_t m, int64_t n, int64_t k, Operand a, Operand b) {
    float* c = Matrix(m, n);
    ways_[0].emplace_back([=] {
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1, a.values,
                 a.transposed ? m : k, b.values, b.transposed ? k : n, 0, c, n);
    });
    const dnnl::memory left = View(m, k, a);
    const dnnl::memory right = View(k, n, b);
    const dnnl::memory result = View(m, n, {c, false});
#if DNNL_VERSION_MAJOR < 3
    const dnnl::matmul matmul({{left.get_desc(), right.get_desc(), result.get_desc()}, engine_});
#else
    const dnnl::matmul matmul({engine_, left.get_desc(), right.get_desc(), result.get_desc()});
#endif
    ways_[1].emplace_back([=, this] {
      matmul.execute(stream_,
                     {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, result}});
      stream_.wait();
    });
  }

  // The products run in turn, as in a step, so each finds the caches as it would there.
  double Seconds() {
    std::vector<std::array<double, 2>> times(ways_[0].size());
    // The first repeat is not timed, because oneDNN generates its code during it.
    for (int repeat = -1; repeat < kRepeats; ++repeat) {
      for (size_t way = 0; way < ways_.size(); ++way) {
        Stopwatch watch;
        for (size_t i = 0; i < times.size(); ++i) {
          ways_[way][i]();
          const double seconds = watch.Lap();
          if (repeat >= 0) times[i][way] += seconds / kRepeats;
        }
      }
    }
    double total = 0;
    for (const auto& [sgemm, matmul] : times) total += std::min(sgemm, matmul);
    return total;
  }

 private:
  dnnl::memory View(int64_t rows, int64_t columns, Operand operand) {
    using Tag = dnnl::memory::format_tag;
    return {{{rows, columns}, dnnl::memory::data_type::f32, operand.transposed ? Tag::ba : Tag::ab},
            engine_,
            operand.values};
  }

  CpuDevice device_{1};
  std::vector<DeviceArray<float>> memory_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::array<std::vector<std::function<void()>>, 2> ways_;
};

double StepSeconds(int64_t batch, const std::vector<int64_t>& widths) {
  Products products;
  for (size_t layer = 1; layer < widths.size(); ++layer) {
    const int64_t inputs = widths[layer - 1];
    const int64_t units = widths[layer];
    float* x = products.Matrix(batch, inputs);
    float* weights = products.Matrix(units, inputs);
    float* dy = products.Matrix(batch, units);
    products.Add(batch, units, inputs, {x, false}, {weights, true});
    products.Add(units, inputs, batch, {dy, true}, {x, false});
    if (layer > 1) products.Add(batch, inputs, units, {dy, false}, {weights, false});
  }
  return products.Seconds();
}

}  // namespace
}  // namespace weir

int main(int count, char** words) {
  try {
    if (count < 4) throw std::invalid_argument("usage: bare_products BATCH INPUTS UNITS...");
    std::vector<int64_t> widths;
    for (int i = 2; i < count; ++i) widths.push_back(std::stoll(words[i]));
    fmt::print("{}\n", weir::StepSeconds(std::stoll(words[1]), widths));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
