#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/job/extent.h"
#include "common/params/device/device.h"
#include "worker/data/dataset.h"

namespace weir {

// Runs the forward and backward passes of a built-in model. It owns the activations. The caller
// owns the weights and gradients, and passes them as device pointers in the order of DescribeModel.
class Network {
 public:
  using Weights = std::span<const float* const>;
  using Gradients = std::span<float* const>;
  // Reports that a tensor's gradient is complete, with the sum of its squares if that is known.
  using Ready = std::function<void(size_t tensor, std::optional<double> squares)>;

  // Allocates for batches of up to `capacity` rows. `precision` applies only to training. `device`
  // must outlive the network.
  static StatusOr<Network> Create(const ModelSpec& model, int64_t inputs, int64_t capacity,
                                  uint64_t seed, TrainingDevice& device,
                                  Precision precision = Precision::kFloat32);

  // The bytes that Create allocates for activations and their gradients.
  static int64_t ActivationBytes(const ModelSpec& model, int64_t inputs, int64_t capacity);

  int64_t capacity() const { return capacity_; }

  // Writes the gradient of the batch's mean loss, last layer first, and calls `ready` for each
  // tensor. `position` is the position of the batch's first sample. It seeds dropout, so a sample's
  // mask does not depend on which worker trains on it.
  //
  // Does not wait for the device. Returns the device address at which the sum of the losses will
  // be. Wait for the device before calling again or changing the batch.
  const double* Train(const Batch& batch, int64_t position, Weights weights, Gradients gradients,
                      const Ready& ready);

  // Call after Train. Starts to upload the batch of a later call of Train, while the device still
  // works on this one. Wait for the device before changing that batch. Only for a device that is
  // not the host.
  void Preload(const Batch& batch, int64_t position);

  // These run without dropout and wait for the device. Predict returns rows x outputs values,
  // before any softmax.
  StatusOr<Score> Evaluate(const Batch& batch, Weights weights);
  StatusOr<std::vector<float>> Predict(const Batch& batch, Weights weights);

 private:
  struct Stage {
    Layer layer;
    Extent in;
    int64_t outputs = 0;
    // The index of this layer's weight tensor, or of the next one if the layer has none. A bias
    // follows its weight.
    size_t tensor = 0;
    uint64_t dropout_key = 0;
    DeviceArray<float> output;

    DenseShape Dense(int64_t rows, Precision precision) const {
      return {rows, in.size(), outputs, precision};
    }
    ConvShape Conv(int64_t rows, Precision precision) const {
      return {rows, in.channels, in.length, layer.units, layer.window, layer.stride, precision};
    }
    PoolShape Pool(int64_t rows) const { return {rows * in.channels, in.length, layer.window}; }
  };

  Network(Loss loss, Precision precision, int64_t capacity, TrainingDevice& device)
      : loss_(loss),
        precision_(precision),
        capacity_(capacity),
        device_(device.device.get()),
        kernels_(device.layers.get()) {}

  struct BatchArrays {
    DeviceArray<float> inputs;
    DeviceArray<float> targets;
  };

  void Upload(const Batch& batch, const BatchArrays& arrays);
  // Returns the outputs for the batch in `batch_`. Dropout is applied only if there is a position.
  const float* Forward(const Batch& batch, Weights weights, std::optional<int64_t> position);
  // The stage must have weights.
  void WeightGradient(const Stage& stage, int64_t rows, const float* x, const float* dy,
                      Gradients gradients, const Ready& ready);
  void StartScore(const Batch& batch, const float* outputs, float* gradient);

  static DropoutMask MaskOf(const Stage& stage, int64_t position);

  Loss loss_;
  Precision precision_;
  int64_t capacity_;
  Device* device_;
  LayerKernels* kernels_;
  std::vector<Stage> stages_;
  BatchArrays batch_;
  BatchArrays next_batch_;
  std::optional<std::pair<int64_t, int64_t>> preloaded_;  // its position and rows
  // The gradients of a layer's output and of its input. The two arrays swap roles at each layer.
  std::array<DeviceArray<float>, 2> backward_buffers_;
  DeviceArray<Score> score_;
};

}  // namespace weir
