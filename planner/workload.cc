#include "planner/workload.h"

#include "common/base/numbers.h"
#include "common/job/extent.h"
#include "common/params/blocks/manifest.h"
#include "common/params/group_spec.h"
#include "planner/json_file.h"

namespace weir {
namespace {

constexpr double kFloat = sizeof(float);

// Assumes that each kernel reads its operands once and writes its result once.
// `needs_input_gradient` is whether an earlier layer needs the gradient of this layer's input.
LayerLoad DescribeLayer(const Layer& layer, Extent in, Extent out, bool needs_input_gradient) {
  LayerLoad load{LayerName(layer)};
  const double x = kFloat * Real(in.size());
  const double y = kFloat * Real(out.size());
  load.memory.per_sample = y;
  if (layer.has_weights()) {
    const int64_t weights = TensorInfo{.shape = WeightShape(layer, in)}.elements();
    const double positions = layer.kind == LayerKind::kConv1d ? Real(out.length) : 1;
    const double products = needs_input_gradient ? 3 : 2;
    load.parameters = weights + layer.units;
    load.flops.per_sample = products * 2 * Real(weights) * positions;
    // The bias is added in a pass of its own, and its gradient takes another.
    load.bytes = {products * kFloat * Real(load.parameters), products * (x + y) + 3 * y};
    load.memory.fixed = 2 * kFloat * Real(load.parameters);  // weights and gradients
  } else {
    load.bytes.per_sample = x + y;
  }
  if (!needs_input_gradient && !layer.has_weights()) return load;
  if (layer.activation != Activation::kNone) load.bytes.per_sample += 3 * y;
  if (layer.kind == LayerKind::kDropout) load.bytes.per_sample += 2 * y;
  if (layer.kind == LayerKind::kMaxPool1d) load.bytes.per_sample += 2 * x + y;
  return load;
}

// Counts one pass for the gradient's norm, and then the optimizer's pass over all weights.
LayerLoad DescribeOptimizer(const Job& job, double parameters) {
  const OptimizerSpec& spec = job.training.optimizer;
  double floats = 1 + 3;
  if (spec.placement == Placement::kWorker) {
    floats += 2 + (spec.keeps_momentum() ? 2 : 0) + (spec.keeps_squares() ? 2 : 0) +
              (spec.weight_decay > 0 ? 1 : 0);
  }
  return {.name = "optimizer and threshold",
          .bytes = {kFloat * floats * parameters},
          .memory = {(BytesPerWeight(job, StoreRole::kWorker) - 2 * kFloat) * parameters}};
}

Affine ReadAffine(const Json& layer, const std::string& stem) {
  return {AmountAt(layer, "fixed_" + stem), AmountAt(layer, stem + "_per_sample")};
}

}  // namespace

std::string LayerName(const Layer& layer) {
  std::string activation(NameOf(layer.activation));
  const std::string then = layer.activation == Activation::kNone ? "" : ", " + activation;
  switch (layer.kind) {
    case LayerKind::kDense:
      return "dense" + then;
    case LayerKind::kConv1d:
      return fmt::format("conv1d {} x {}{}{}", layer.units, layer.window,
                         layer.stride > 1 ? fmt::format(", stride {}", layer.stride) : "", then);
    case LayerKind::kMaxPool1d:
      return fmt::format("max_pool1d {}", layer.window);
    case LayerKind::kDropout:
      return fmt::format("dropout {}", layer.rate);
    case LayerKind::kActivation:
      break;
  }
  return activation;
}

LayerLoad Workload::Total() const {
  LayerLoad total{"total"};
  for (const LayerLoad& layer : layers) {
    total.parameters += layer.parameters;
    total.flops += layer.flops;
    total.bytes += layer.bytes;
    total.memory += layer.memory;
  }
  return total;
}

Workload DescribeWorkload(const Job& job, int64_t inputs) {
  Workload workload{job.training.batch_size, job.training.precision};
  const std::vector<Extent> extents = Extents(job.model, inputs);
  bool has_weights_below = false;
  int64_t widest = 0;
  for (size_t i = 0; i < job.model.layers.size(); ++i) {
    const Layer& layer = job.model.layers[i];
    workload.layers.push_back(DescribeLayer(layer, extents[i], extents[i + 1], has_weights_below));
    has_weights_below = has_weights_below || layer.has_weights();
    widest = std::max(widest, extents[i + 1].size());
  }
  const double parameters = Real(workload.Total().parameters);
  const double outputs = kFloat * Real(job.model.outputs());
  // The loss's entry also counts the memory of the input batch, and of the two gradient buffers
  // that the backward pass uses.
  workload.layers.push_back(
      {.name = std::string(NameOf(job.model.loss)),
       .bytes = {.per_sample = (job.model.loss == Loss::kCrossEntropy ? 4 : 3) * outputs},
       .memory = {.per_sample = kFloat * Real(inputs + 2 * widest) + outputs}});
  workload.layers.push_back(DescribeOptimizer(job, parameters));
  return workload;
}

StatusOr<Workload> ReadWorkload(const std::string& path) {
  return ReadJsonFile<Workload>(path, "weir-description", [](const Json& json) {
    Workload workload{
        CountAt(json, "batch_size", 1),
        FromName<Precision>(json.value("precision", "")).value_or(Precision::kFloat32)};
    for (const Json& layer : json.at("layers")) {
      workload.layers.push_back({layer.at("name"), CountAt(layer, "parameters", 0),
                                 ReadAffine(layer, "flops"), ReadAffine(layer, "bytes"),
                                 ReadAffine(layer, "memory_bytes")});
    }
    if (workload.Total().parameters < 1) throw std::range_error("its layers have no parameters");
    return workload;
  });
}

}  // namespace weir
