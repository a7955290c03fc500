// A built-in model: a short list of layers and a loss.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/names.h"

namespace weir {

enum class Activation : uint8_t { kNone, kRelu, kSigmoid, kTanh };
constexpr auto Names(Activation) { return NameList("none", "relu", "sigmoid", "tanh"); }

// The least precision of the factors in a product. Sums and weights are always float32.
enum class Precision : uint8_t { kFloat32, kTf32, kBf16 };
constexpr auto Names(Precision) { return NameList("float32", "tf32", "bf16"); }

enum class Loss : uint8_t { kCrossEntropy, kMeanSquaredError };
constexpr auto Names(Loss) { return NameList("cross_entropy", "mse"); }

enum class LayerKind : uint8_t { kDense, kActivation, kDropout, kConv1d, kMaxPool1d };

struct Layer {
  LayerKind kind = LayerKind::kDense;
  int64_t units = 0;                          // dense; conv1d's filters
  Activation activation = Activation::kNone;  // dense, conv1d, activation
  double rate = 0;                            // dropout
  int64_t window = 0;                         // conv1d's kernel, max_pool1d's size
  int64_t stride = 1;                         // of those two

  bool has_weights() const { return units > 0; }
};

// The most inputs or units: a matrix side must fit the 32-bit sizes of the product libraries.
inline constexpr int64_t kMaxWidth = int64_t{1} << 24;

struct ModelSpec {
  std::vector<Layer> layers;  // the last one that changes the width is dense
  Loss loss = Loss::kCrossEntropy;

  int64_t outputs() const {
    int64_t width = 0;
    for (const Layer& layer : layers) width = layer.kind == LayerKind::kDense ? layer.units : width;
    return width;
  }
};

// The layer as an entry of a job's `model.layers`, in JSON.
std::string ToJson(const Layer& layer);

std::string ToJson(const std::vector<Layer>& layers);

}  // namespace weir
