#include "common/job/description.h"

#include <fmt/core.h>

#include "common/base/text.h"

namespace weir {
std::string ToJson(const Layer& layer) {
  switch (layer.kind) {
    case LayerKind::kDense:
      return fmt::format(R"({{"dense": {{"units": {}, "activation": "{}"}}}})", layer.units,
                         NameOf(layer.activation));
    case LayerKind::kConv1d:
      return fmt::format(
          R"({{"conv1d": {{"filters": {}, "kernel": {}, "stride": {}, "activation": "{}"}}}})",
          layer.units, layer.window, layer.stride, NameOf(layer.activation));
    case LayerKind::kMaxPool1d:
      return fmt::format(R"({{"max_pool1d": {{"size": {}}}}})", layer.window);
    case LayerKind::kDropout:
      return fmt::format(R"({{"dropout": {{"rate": {}}}}})", layer.rate);
    case LayerKind::kActivation:
      break;
  }
  return fmt::format(R"("{}")", NameOf(layer.activation));
}

std::string ToJson(const std::vector<Layer>& layers) {
  std::vector<std::string> items;
  items.reserve(layers.size());
  for (const Layer& layer : layers) items.push_back(ToJson(layer));
  return "[" + Join(items) + "]";
}

}  // namespace weir
