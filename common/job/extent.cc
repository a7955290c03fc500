#include "common/job/extent.h"

namespace weir {
namespace {

Extent After(const Layer& layer, Extent in) {
  if (layer.kind == LayerKind::kDense) return {1, layer.units};
  if (layer.window == 0) return in;
  return {layer.kind == LayerKind::kConv1d ? layer.units : in.channels,
          in.length < layer.window ? 0 : (in.length - layer.window) / layer.stride + 1};
}

}  // namespace

std::vector<Extent> Extents(const ModelSpec& model, int64_t inputs) {
  std::vector<Extent> extents = {{1, inputs}};
  for (const Layer& layer : model.layers) extents.push_back(After(layer, extents.back()));
  return extents;
}

Status CheckExtents(const ModelSpec& model, int64_t inputs) {
  const std::vector<Extent> extents = Extents(model, inputs);
  for (size_t i = 0; i < model.layers.size(); ++i) {
    if (extents[i + 1].length == 0) {
      return Invalid("model.layers.{}: it spans {} positions, but its input has only {}", i,
                     model.layers[i].window, extents[i].length);
    }
    if (extents[i + 1].size() > kMaxWidth) {
      return Invalid(
          "model.layers.{}: its {} x {} outputs are more than the {} that a layer may have", i,
          extents[i + 1].channels, extents[i + 1].length, kMaxWidth);
    }
  }
  return OkStatus();
}

std::vector<int64_t> WeightShape(const Layer& layer, Extent in) {
  if (layer.kind == LayerKind::kConv1d) return {layer.units, in.channels, layer.window};
  return {layer.units, in.size()};
}

}  // namespace weir
