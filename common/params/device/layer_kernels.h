// The kernels of the built-in trainer. Every pointer is to device memory, every matrix is
// row-major without gaps, and the work goes on the device's default stream.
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
  WEIR_ANY_DEVICE int64_t taps() const { return channels * kernel; }
  WEIR_ANY_DEVICE int64_t outputs() const { return rows * filters * positions(); }
};

// x is planes x length, and y is planes x positions. Inputs after the last whole window are unused.
struct PoolShape {
  int64_t planes;
  int64_t length;
  int64_t size;

  WEIR_ANY_DEVICE int64_t positions() const { return length / size; }
};

// Value i is dropped if RandomUnit(key, first + i) < rate; the rest grow by 1 / (1 - rate).
struct DropoutMask {
  uint64_t key;
  uint64_t first;
  float rate;
};

// Sums over rows.
struct Score {
  double loss = 0;
  double correct = 0;  // cross-entropy only
};

// Calls come from one thread at a time. Device::Wait reports their failures.
class LayerKernels {
 public:
  virtual ~LayerKernels() = default;

  // y = activation(x weights^T + bias)
  virtual void Dense(DenseShape shape, const float* x, const float* weights, const float* bias,
                     Activation activation, float* y) = 0;

  // Given dy, the gradient before the activation: d_weights = dy^T x, d_bias = dy's column sums.
  // Returns the sum of d_weights' squares if that has cost no reading and no wait.
  virtual std::optional<double> DenseWeightGradient(DenseShape shape, const float* x,
                                                    const float* dy, float* d_weights,
                                                    float* d_bias) = 0;

  // dx = dy weights
  virtual void DenseInputGradient(DenseShape shape, const float* dy, const float* weights,
                                  float* dx) = 0;

  // The same three for conv1d. Each shape must have been reserved, with at least as many rows, and
  // a Wait since must have succeeded.
  virtual void ReserveConv(ConvShape shape) = 0;
  virtual void Conv(ConvShape shape, const float* x, const float* weights, const float* bias,
                    Activation activation, float* y) = 0;
  virtual void ConvWeightGradient(ConvShape shape, const float* x, const float* dy,
                                  float* d_weights, float* d_bias) = 0;
  virtual void ConvInputGradient(ConvShape shape, const float* dy, const float* weights,
                                 float* dx) = 0;

  // Of equal values the first counts, and a NaN beats them all.
  virtual void MaxPool(PoolShape shape, const float* x, float* y) = 0;
  virtual void MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx) = 0;

  virtual void Activate(Activation activation, int64_t count, const float* x, float* y) = 0;

  // Turns the gradient of the activation's output y into that of its input, in place.
  virtual void ActivationGradient(Activation activation, int64_t count, const float* y,
                                  float* gradient) = 0;

  // Serves both passes; y may be x.
  virtual void Dropout(DropoutMask mask, int64_t count, const float* x, float* y) = 0;

  // Sets *score for `outputs` (rows x width) and, unless it is null, `gradient` to that of the
  // mean loss. `targets` holds one class number a row for cross-entropy, else rows x width values.
  virtual void ScoreOutputs(Loss loss, int64_t rows, int64_t width, const float* outputs,
                            const float* targets, float* gradient, Score* score) = 0;
};

}  // namespace weir
