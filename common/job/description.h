// Describes a built-in model, which is a short list of layers and a loss.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/names.h"

namespace weir {

enum class Activation : uint8_t { kNone, kRelu, kSigmoid, kTanh };
constexpr auto Names(Activation) { return NameList("none", "relu", "sigmoid", "tanh"); }

// The lowest precision allowed for the operands of a matrix product. Sums and weights are always
// float32.
enum class Precision : uint8_t { kFloat32, kTf32, kBf16 };
constexpr auto Names(Precision) { return NameList("float32", "tf32", "bf16"); }

enum class Loss : uint8_t { kCrossEntropy, kMeanSquaredError };
constexpr auto Names(Loss) { return NameList("cross_entropy", "mse"); }

enum class LayerKind : uint8_t { kDense, kActivation, kDropout, kConv1d, kMaxPool1d };

// One layer. A member means nothing for the kinds of layer that its comment does not name.
struct Layer {
  LayerKind kind = LayerKind::kDense;
  int64_t units = 0;                          // the units of dense, or the filters of conv1d
  Activation activation = Activation::kNone;  // for dense, conv1d and activation
  double rate = 0;                            // for dropout
  int64_t window = 0;                         // the kernel of conv1d, or the size of max_pool1d
  int64_t stride = 1;                         // for conv1d and max_pool1d

  bool has_weights() const { return units > 0; }
};

// The most inputs or units that a layer may have. Each dimension of a matrix must fit the 32-bit
// sizes that the matrix libraries take.
inline constexpr int64_t kMaxWidth = int64_t{1} << 24;

struct ModelSpec {
  std::vector<Layer> layers;  // the last layer that changes the width is a dense layer
  Loss loss = Loss::kCrossEntropy;

  int64_t outputs() const {
    int64_t width = 0;
    for (const Layer& layer : layers) width = layer.kind == LayerKind::kDense ? layer.units : width;
    return width;
  }
};

// Returns the layer as JSON, in the form of an entry of a job's `model.layers`.
std::string ToJson(const Layer& layer);

std::string ToJson(const std::vector<Layer>& layers);

}  // namespace weir
