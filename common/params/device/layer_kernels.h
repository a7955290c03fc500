// The kernels of the built-in trainer. Every pointer is to device memory, every matrix is
// contiguous and row-major, and all work goes on the device's default stream. A row is one sample
// of the batch. x is a layer's input and y its output, and dx and dy are their gradients.
#pragma once

#include <cstdint>
#include <optional>

#include "common/base/any_device.h"
#include "common/job/description.h"

namespace weir {

// x is rows x inputs, the weights are units x inputs, and y is rows x units.
struct DenseShape {
  int64_t rows;
  int64_t inputs;
  int64_t units;
  Precision precision = Precision::kFloat32;  // a device may be more precise
};

// x is rows x channels x length, the weights are filters x channels x kernel, and y is
// rows x filters x positions. There is no padding.
struct ConvShape {
  int64_t rows;
  int64_t channels;
  int64_t length;
  int64_t filters;
  int64_t kernel;
  int64_t stride;
  Precision precision = Precision::kFloat32;

  WEIR_ANY_DEVICE int64_t positions() const { return (length - kernel) / stride + 1; }
  // The number of inputs that one output depends on.
  WEIR_ANY_DEVICE int64_t taps() const { return channels * kernel; }
  WEIR_ANY_DEVICE int64_t outputs() const { return rows * filters * positions(); }
};

// x is planes x length, and y is planes x positions. A plane is one channel of one sample. Inputs
// after the last whole window of `size` are unused.
struct PoolShape {
  int64_t planes;
  int64_t length;
  int64_t size;

  WEIR_ANY_DEVICE int64_t positions() const { return length / size; }
};

// Value i becomes zero if RandomUnit(key, first + i) < rate. The other values are multiplied by 1 /
// (1 - rate).
struct DropoutMask {
  uint64_t key;
  uint64_t first;
  float rate;
};

// The loss and the number of correct predictions, each summed over the rows.
struct Score {
  double loss = 0;
  double correct = 0;  // cross-entropy only
};

// One thread at a time may call these methods. Device::Wait reports failures of the kernels.
class LayerKernels {
 public:
  virtual ~LayerKernels() = default;

  // y = activation(x weights^T + bias)
  virtual void Dense(DenseShape shape, const float* x, const float* weights, const float* bias,
                     Activation activation, float* y) = 0;

  // Computes d_weights = dy^T x, and sets d_bias to the column sums of dy. `dy` is the gradient
  // with respect to the activation's input. Returns the sum of the squares of d_weights if the
  // device can compute it without reading them again or waiting, and otherwise returns nothing.
  virtual std::optional<double> DenseWeightGradient(DenseShape shape, const float* x,
                                                    const float* dy, float* d_weights,
                                                    float* d_bias) = 0;

  // dx = dy weights
  virtual void DenseInputGradient(DenseShape shape, const float* dy, const float* weights,
                                  float* dx) = 0;

  // The forward pass and the two gradients of conv1d, with the same meanings as for a dense layer.
  // First call ReserveConv with the same shape and at least as many rows, and then check that
  // Device::Wait succeeds.
  virtual void ReserveConv(ConvShape shape) = 0;
  virtual void Conv(ConvShape shape, const float* x, const float* weights, const float* bias,
                    Activation activation, float* y) = 0;
  virtual void ConvWeightGradient(ConvShape shape, const float* x, const float* dy,
                                  float* d_weights, float* d_bias) = 0;
  virtual void ConvInputGradient(ConvShape shape, const float* dy, const float* weights,
                                 float* dx) = 0;

  // MaxPool sets y to the greatest value of each window. MaxPoolGradient sets dx to dy at that
  // value's position and to zero elsewhere. Among equal values the first is chosen, and a NaN is
  // chosen over any number.
  virtual void MaxPool(PoolShape shape, const float* x, float* y) = 0;
  virtual void MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) = 0;

  // y = activation(x), for `count` values.
  virtual void Activate(Activation activation, int64_t count, const float* x, float* y) = 0;

  // Turns the gradient of the activation's output y into that of its input, in place.
  virtual void ActivationGradient(Activation activation, int64_t count, const float* y,
                                  float* gradient) = 0;

  // Applies the mask to `count` values. The forward and backward passes both use it. y may equal x.
  virtual void Dropout(DropoutMask mask, int64_t count, const float* x, float* y) = 0;

  // Sets *score for `outputs`, which is rows x width. Unless `gradient` is null, it is set to the
  // gradient of the mean loss with respect to `outputs`. `targets` holds one class number for each
  // row with cross-entropy, and rows x width values otherwise.
  virtual void ScoreOutputs(Loss loss, int64_t rows, int64_t width, const float* outputs,
                            const float* targets, float* gradient, Score* score) = 0;
};

}  // namespace weir
