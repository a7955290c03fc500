#include "worker/train/network.h"

#include <algorithm>

#include "common/base/random.h"

namespace weir {
namespace {

int64_t WidestOutput(const std::vector<Extent>& extents) {
  return std::ranges::max(std::span(extents).subspan(1), {}, &Extent::size).size();
}

}  // namespace

StatusOr<Network> Network::Create(const ModelSpec& model, int64_t inputs, int64_t capacity,
                                  uint64_t seed, TrainingDevice& device, Precision precision) {
  Network network(model.loss, precision, capacity, device);
  const auto allocate = [&](int64_t width) {
    return device.device->Allocate<float>(capacity * width);
  };
  const std::vector<Extent> extents = Extents(model, inputs);
  size_t tensor = 0;
  for (size_t i = 0; i < model.layers.size(); ++i) {
    Stage stage{model.layers[i], extents[i], extents[i + 1].size(), tensor,
                RandomKey(seed, RandomUse::kDropout, i)};
    WEIR_ASSIGN(stage.output, allocate(stage.outputs));
    if (stage.layer.kind == LayerKind::kConv1d)
      device.layers->ReserveConv(stage.Conv(capacity, precision));
    if (stage.layer.has_weights()) tensor += 2;
    network.stages_.push_back(std::move(stage));
  }
  for (BatchArrays* arrays : {&network.batch_, &network.next_batch_}) {
    WEIR_ASSIGN(arrays->inputs, allocate(inputs));
    WEIR_ASSIGN(arrays->targets, allocate(model.outputs()));
    if (device.device->is_host()) break;
  }
  for (DeviceArray<float>& slope : network.backward_buffers_) {
    WEIR_ASSIGN(slope, allocate(WidestOutput(extents)));
  }
  WEIR_ASSIGN(network.score_, device.device->Allocate<Score>(1));
  WEIR_TRY(device.device->Wait());
  return network;
}

int64_t Network::ActivationBytes(const ModelSpec& model, int64_t inputs, int64_t capacity) {
  const std::vector<Extent> extents = Extents(model, inputs);
  int64_t values = model.outputs() + 2 * WidestOutput(extents);
  for (const Extent& extent : extents) values += extent.size();
  return capacity * values * int64_t{sizeof(float)};
}

DropoutMask Network::MaskOf(const Stage& stage, int64_t position) {
  return {stage.dropout_key, static_cast<uint64_t>(position) * stage.outputs,
          static_cast<float>(stage.layer.rate)};
}

void Network::Upload(const Batch& batch, const BatchArrays& arrays) {
  Require(batch.rows > 0 && batch.rows <= capacity_, "a batch fits the network");
  device_->StartUpload(arrays.inputs.get(), batch.inputs.data(),
                       batch.inputs.size() * sizeof(float));
  device_->StartUpload(arrays.targets.get(), batch.targets.data(),
                       batch.targets.size() * sizeof(float));
}

void Network::Preload(const Batch& batch, int64_t position) {
  Upload(batch, next_batch_);
  preloaded_ = {position, batch.rows};
}

const float* Network::Forward(const Batch& batch, Weights weights,
                              std::optional<int64_t> position) {
  const Precision precision = position ? precision_ : Precision::kFloat32;
  const float* x = batch_.inputs.get();
  for (const Stage& stage : stages_) {
    float* y = stage.output.get();
    const int64_t count = batch.rows * stage.outputs;
    if (stage.layer.kind == LayerKind::kDense) {
      kernels_->Dense(stage.Dense(batch.rows, precision), x, weights[stage.tensor],
                      weights[stage.tensor + 1], stage.layer.activation, y);
    } else if (stage.layer.kind == LayerKind::kConv1d) {
      kernels_->Conv(stage.Conv(batch.rows, precision), x, weights[stage.tensor],
                     weights[stage.tensor + 1], stage.layer.activation, y);
    } else if (stage.layer.kind == LayerKind::kMaxPool1d) {
      kernels_->MaxPool(stage.Pool(batch.rows), x, y);
    } else if (stage.layer.kind == LayerKind::kActivation) {
      kernels_->Activate(stage.layer.activation, count, x, y);
    } else if (position) {
      kernels_->Dropout(MaskOf(stage, *position), count, x, y);
    } else {
      continue;
    }
    x = y;
  }
  return x;
}

void Network::StartScore(const Batch& batch, const float* outputs, float* gradient) {
  kernels_->ScoreOutputs(loss_, batch.rows, stages_.back().outputs, outputs, batch_.targets.get(),
                         gradient, score_.get());
}

void Network::WeightGradient(const Stage& stage, int64_t rows, const float* x, const float* dy,
                             Gradients gradients, const Ready& ready) {
  float* d_weights = gradients[stage.tensor];
  float* d_bias = gradients[stage.tensor + 1];
  std::optional<double> squares;
  if (stage.layer.kind == LayerKind::kDense) {
    squares =
        kernels_->DenseWeightGradient(stage.Dense(rows, precision_), x, dy, d_weights, d_bias);
  } else {
    kernels_->ConvWeightGradient(stage.Conv(rows, precision_), x, dy, d_weights, d_bias);
  }
  ready(stage.tensor + 1, std::nullopt);
  ready(stage.tensor, squares);
}

const double* Network::Train(const Batch& batch, int64_t position, Weights weights,
                             Gradients gradients, const Ready& ready) {
  if (std::exchange(preloaded_, std::nullopt) == std::pair(position, batch.rows)) {
    std::swap(batch_, next_batch_);
  } else {
    Upload(batch, batch_);
  }
  float* dy = backward_buffers_[0].get();
  float* dx = backward_buffers_[1].get();
  StartScore(batch, Forward(batch, weights, position), dy);
  for (size_t i = stages_.size(); i-- > 0;) {
    const Stage& stage = stages_[i];
    const int64_t count = batch.rows * stage.outputs;
    if (stage.layer.kind == LayerKind::kDropout)
      kernels_->Dropout(MaskOf(stage, position), count, dy, dy);
    if (stage.layer.activation != Activation::kNone) {
      kernels_->ActivationGradient(stage.layer.activation, count, stage.output.get(), dy);
    }
    const float* x = i == 0 ? batch_.inputs.get() : stages_[i - 1].output.get();
    if (stage.layer.has_weights()) WeightGradient(stage, batch.rows, x, dy, gradients, ready);
    if (stage.tensor == 0) break;  // no earlier layer has weights
    if (stage.layer.kind == LayerKind::kDense) {
      kernels_->DenseInputGradient(stage.Dense(batch.rows, precision_), dy, weights[stage.tensor],
                                   dx);
    } else if (stage.layer.kind == LayerKind::kConv1d) {
      kernels_->ConvInputGradient(stage.Conv(batch.rows, precision_), dy, weights[stage.tensor],
                                  dx);
    } else if (stage.layer.kind == LayerKind::kMaxPool1d) {
      kernels_->MaxPoolGradient(stage.Pool(batch.rows), x, dy, dx);
    } else {
      continue;
    }
    std::swap(dx, dy);
  }
  return &score_->loss;
}

StatusOr<Score> Network::Evaluate(const Batch& batch, Weights weights) {
  Upload(batch, batch_);
  StartScore(batch, Forward(batch, weights, std::nullopt), nullptr);
  Score score;
  device_->Download(&score, score_.get(), sizeof(score));
  WEIR_TRY(device_->Wait());
  return score;
}

StatusOr<std::vector<float>> Network::Predict(const Batch& batch, Weights weights) {
  Upload(batch, batch_);
  std::vector<float> outputs(batch.rows * stages_.back().outputs);
  device_->Download(outputs.data(), Forward(batch, weights, std::nullopt),
                    outputs.size() * sizeof(float));
  WEIR_TRY(device_->Wait());
  return outputs;
}

}  // namespace weir
