#include "worker/train/network.h"

#include <algorithm>

#include "common/base/random.h"

namespace weir {
namespace {

std::vector<int64_t> OutputWidths(const ModelSpec& model, int64_t width) {
  std::vector<int64_t> widths;
  for (const Layer& layer : model.layers) {
    if (layer.kind == LayerKind::kDense) width = layer.units;
    widths.push_back(width);
  }
  return widths;
}

}  // namespace

StatusOr<Network> Network::Create(const ModelSpec& model, int64_t inputs, int64_t capacity,
                                  uint64_t seed, TrainingDevice& device, Precision precision) {
  Network network(model.loss, precision, capacity, device);
  const auto allocate = [&](int64_t width) {
    return device.device->Allocate<float>(capacity * width);
  };
  const std::vector<int64_t> widths = OutputWidths(model, inputs);
  size_t tensor = 0;
  for (size_t i = 0; i < widths.size(); ++i) {
    Stage stage{model.layers[i], i == 0 ? inputs : widths[i - 1], widths[i], tensor,
                RandomKey(seed, RandomUse::kDropout, i)};
    WEIR_ASSIGN(stage.output, allocate(stage.outputs));
    if (stage.layer.kind == LayerKind::kDense) tensor += 2;
    network.stages_.push_back(std::move(stage));
  }
  WEIR_ASSIGN(network.inputs_, allocate(inputs));
  WEIR_ASSIGN(network.targets_, allocate(widths.back()));
  for (DeviceArray<float>& slope : network.slopes_) {
    WEIR_ASSIGN(slope, allocate(std::ranges::max(widths)));
  }
  WEIR_ASSIGN(network.score_, device.device->Allocate<Score>(1));
  return network;
}

int64_t Network::ActivationBytes(const ModelSpec& model, int64_t inputs, int64_t capacity) {
  const std::vector<int64_t> widths = OutputWidths(model, inputs);
  int64_t values = inputs + widths.back() + 2 * std::ranges::max(widths);
  for (const int64_t width : widths) values += width;
  return capacity * values * int64_t{sizeof(float)};
}

DropoutMask Network::MaskOf(const Stage& stage, int64_t position) {
  return {stage.dropout_key, static_cast<uint64_t>(position) * stage.outputs,
          static_cast<float>(stage.layer.rate)};
}

const float* Network::Forward(const Batch& batch, Weights weights,
                              std::optional<int64_t> position) {
  Require(batch.rows > 0 && batch.rows <= capacity_, "a batch fits the network");
  device_->StartUpload(inputs_.get(), batch.inputs.data(), batch.inputs.size() * sizeof(float));
  const Precision precision = position ? precision_ : Precision::kFloat32;
  const float* x = inputs_.get();
  for (const Stage& stage : stages_) {
    float* y = stage.output.get();
    const int64_t count = batch.rows * stage.outputs;
    if (stage.layer.kind == LayerKind::kDense) {
      kernels_->Dense({batch.rows, stage.inputs, stage.outputs, precision}, x,
                      weights[stage.tensor], weights[stage.tensor + 1], stage.layer.activation, y);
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
  device_->StartUpload(targets_.get(), batch.targets.data(), batch.targets.size() * sizeof(float));
  kernels_->ScoreOutputs(loss_, batch.rows, stages_.back().outputs, outputs, targets_.get(),
                         gradient, score_.get());
}

const double* Network::Train(const Batch& batch, int64_t position, Weights weights,
                             Gradients gradients, const Ready& ready) {
  float* dy = slopes_[0].get();
  float* dx = slopes_[1].get();
  StartScore(batch, Forward(batch, weights, position), dy);
  for (size_t i = stages_.size(); i-- > 0;) {
    const Stage& stage = stages_[i];
    const int64_t count = batch.rows * stage.outputs;
    if (stage.layer.kind == LayerKind::kDropout)
      kernels_->Dropout(MaskOf(stage, position), count, dy, dy);
    if (stage.layer.activation != Activation::kNone) {
      kernels_->ActivationGradient(stage.layer.activation, count, stage.output.get(), dy);
    }
    if (stage.layer.kind != LayerKind::kDense) continue;

    const DenseShape shape{batch.rows, stage.inputs, stage.outputs, precision_};
    const float* x = i == 0 ? inputs_.get() : stages_[i - 1].output.get();
    const std::optional<double> squares = kernels_->DenseWeightGradient(
        shape, x, dy, gradients[stage.tensor], gradients[stage.tensor + 1]);
    ready(stage.tensor + 1, std::nullopt);
    ready(stage.tensor, squares);
    if (stage.tensor == 0) break;  // nothing below has weights
    kernels_->DenseInputGradient(shape, dy, weights[stage.tensor], dx);
    std::swap(dx, dy);
  }
  return &score_->loss;
}

StatusOr<Score> Network::Evaluate(const Batch& batch, Weights weights) {
  StartScore(batch, Forward(batch, weights, std::nullopt), nullptr);
  Score score;
  device_->Download(&score, score_.get(), sizeof(score));
  WEIR_TRY(device_->Wait());
  return score;
}

StatusOr<std::vector<float>> Network::Predict(const Batch& batch, Weights weights) {
  std::vector<float> outputs(batch.rows * stages_.back().outputs);
  device_->Download(outputs.data(), Forward(batch, weights, std::nullopt),
                    outputs.size() * sizeof(float));
  WEIR_TRY(device_->Wait());
  return outputs;
}

}  // namespace weir
