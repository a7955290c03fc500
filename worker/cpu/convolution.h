#pragma once

#include "common/params/device/layer_kernels.h"
#include "worker/cpu/tiles.h"

namespace weir {

// Implements the conv1d and max_pool1d kernels of LayerKernels on the CPU. A convolution is
// computed as a matrix product with the input's windows laid side by side (im2col). The windows are
// copied one tile at a time, so that they stay in the cache.
class Convolutions {
 public:
  // `pool` must outlive this object.
  explicit Convolutions(ThreadPool& pool) : pool_(pool), windows_(pool.size()) {}

  void Forward(ConvShape shape, const float* x, const float* weights, const float* bias,
               Activation activation, float* y);
  void WeightGradient(ConvShape shape, const float* x, const float* dy, float* d_weights,
                      float* d_bias);
  void InputGradient(ConvShape shape, const float* dy, const float* weights, float* dx);

  void MaxPool(PoolShape shape, const float* x, float* y);
  void MaxPoolGradient(PoolShape shape, const float* x, const float* dy, float* dx);

 private:
  ThreadPool& pool_;
  std::vector<Scratch<float>> windows_;  // by thread
  Scratch<float> partial_sums_;
};

}  // namespace weir
