// Reads the `model` section of a job file.
#include "common/job/sections.h"

namespace weir {
namespace {

int64_t Size(const YamlValue& value) { return value.Required().Integer(1, 1, kMaxWidth); }

// Returns the value of a layer's only setting. The job may write `dropout: {rate: 0.5}` or just
// `dropout: 0.5`.
YamlValue OnlySetting(const YamlValue& body, const char* key) {
  if (!body.is_mapping()) return body;
  body.AllowKeys({key});
  return body[key];
}

// Reads a layer that is written as one word, such as `relu`.
Layer ReadWord(const YamlValue& item) {
  constexpr auto kWords =
      NameList("dense", "relu", "sigmoid", "tanh", "dropout", "conv1d", "max_pool1d");
  const std::string_view word = kWords[item.Required().IndexIn(kWords).value_or(1)];
  const std::optional<Activation> activation = FromName<Activation>(word);
  if (!activation) item.Fail("it needs its settings, as in `dense: {units: N}` or `dropout: RATE`");
  return {.kind = LayerKind::kActivation, .activation = activation.value_or(Activation::kNone)};
}

Layer ReadLayer(const YamlValue& item) {
  if (!item.is_mapping()) return ReadWord(item);
  const std::vector<std::string> keys = item.Keys();
  if (keys.size() != 1) {
    item.Fail("a layer is one key with its settings under it, such as `dense: {units: 10}`");
    return {};
  }
  item.AllowKeys({"dense", "conv1d", "max_pool1d", "dropout", "relu", "sigmoid", "tanh"});
  const YamlValue body = item[keys[0]];
  if (keys[0] == "dense") {
    body.AllowKeys({"units", "activation"});
    return {.kind = LayerKind::kDense,
            .units = Size(body["units"]),
            .activation = body["activation"].Choice(Activation::kNone)};
  }
  if (keys[0] == "conv1d") {
    body.AllowKeys({"filters", "kernel", "stride", "activation"});
    return {.kind = LayerKind::kConv1d,
            .units = Size(body["filters"]),
            .activation = body["activation"].Choice(Activation::kNone),
            .window = Size(body["kernel"]),
            .stride = body["stride"].Integer(1, 1, kMaxWidth)};
  }
  if (keys[0] == "max_pool1d") {
    const int64_t size = Size(OnlySetting(body, "size"));
    return {.kind = LayerKind::kMaxPool1d, .window = size, .stride = size};
  }
  if (keys[0] == "dropout") {
    return {.kind = LayerKind::kDropout,
            .rate = OnlySetting(body, "rate").Required().Number(0, kFraction)};
  }
  if (body.present() && (!body.is_mapping() || !body.Keys().empty()))
    body.Fail("takes no settings");
  return {.kind = LayerKind::kActivation,
          .activation = FromName<Activation>(keys[0]).value_or(Activation::kNone)};
}

}  // namespace

ModelSpec ReadModel(const YamlValue& section) {
  section.Required().AllowKeys({"layers", "loss", "inputs", "init_from"});
  if (section["init_from"].present() && !section["layers"].present())
    section["layers"].Fail(
        "missing; list them with init_from too, as servers do not read that file");
  ModelSpec model;
  bool flat = true;
  for (const YamlValue& item : section["layers"].Required().Items()) {
    const Layer& layer = model.layers.emplace_back(ReadLayer(item));
    flat = layer.kind == LayerKind::kDense || (flat && layer.window == 0);
  }
  model.loss = section["loss"].Choice(Loss::kCrossEntropy);
  if (model.outputs() == 0) section["layers"].Fail("needs at least one dense layer");
  if (!flat) section["layers"].Fail("needs a dense layer after the last conv1d or max_pool1d");
  if (model.outputs() == 1 && model.loss == Loss::kCrossEntropy) {
    section["loss"].Fail("cross_entropy needs a unit for each class, but the last layer has one");
  }
  return model;
}

}  // namespace weir
