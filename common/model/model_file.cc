#include "common/model/model_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/blocks/element.h"
#include "common/job/load.h"

namespace weir {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormatVersion = "1";
constexpr const char* kShift = "input.shift";
constexpr const char* kScale = "input.scale";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // as in the safetensors library

// Wide elements come first, so that every tensor is aligned.
std::vector<size_t> FileOrder(const Manifest& manifest) {
  std::vector<size_t> order(manifest.tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return ElementBytes(manifest.tensors[i].type); });
  return order;
}

std::string Header(const Manifest& manifest) {
  Json header = {{"__metadata__", manifest.metadata}};
  size_t offset = 0;
  const auto add = [&](const std::string& name, const TensorInfo& tensor) {
    const size_t end = offset + tensor.elements() * ElementBytes(tensor.type);
    header[name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  };
  for (const auto& [name, values] : manifest.constants) add(name, {.shape = {std::ssize(values)}});
  for (const size_t index : FileOrder(manifest)) {
    const TensorInfo& tensor = manifest.tensors[index];
    add(tensor.name, tensor);
    for (const std::string& alias : tensor.aliases) add(alias, tensor);
  }

  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

// Reads tensors from an open safetensors file. Json's accessors throw where the header is not of
// the expected form.
class TensorReader {
 public:
  Status Open(const std::string& path) {
    file_.open(path, std::ios::binary);
    if (!file_) return Invalid("{}", SystemError());
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(path, error);
    if (error) return Invalid("{}", error.message());
    uint64_t length = 0;
    if (!file_.read(reinterpret_cast<char*>(&length), sizeof(length)) || length > kMaxHeaderBytes) {
      return Invalid("not a safetensors file");
    }
    start_ = sizeof(length) + length;
    if (start_ > size) return Invalid("truncated inside its header");
    data_bytes_ = size - start_;
    std::string text(length, '\0');
    file_.read(text.data(), static_cast<std::streamsize>(length));
    header_ = Json::parse(text);
    return OkStatus();
  }

  std::string Metadata(const char* key) const {
    return header_.value("__metadata__", Json::object()).value(key, "");
  }

  StatusOr<std::vector<int64_t>> Shape(const std::string& name) const {
    if (!header_.contains(name)) return Invalid("tensor {} is missing", name);
    return header_.at(name).at("shape").get<std::vector<int64_t>>();
  }

  StatusOr<std::vector<float>> Read(const TensorInfo& tensor) {
    WEIR_ASSIGN(const std::vector<int64_t> shape, Shape(tensor.name));
    const Json& entry = header_.at(tensor.name);
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    const uint64_t bytes = tensor.size() * sizeof(float);
    if (shape != tensor.shape || entry.at("dtype") != tensor.type || end < begin ||
        end - begin != bytes) {
      return Invalid("tensor {} does not have the type and shape that its layer needs",
                     tensor.name);
    }
    if (end > data_bytes_) return Invalid("truncated inside tensor {}", tensor.name);
    std::vector<float> values(tensor.size());
    char* raw = reinterpret_cast<char*>(values.data());
    file_.seekg(static_cast<std::streamoff>(start_ + begin));
    if (!file_.read(raw, static_cast<std::streamsize>(bytes))) return Invalid("{}", SystemError());
    if (!AllFinite({raw, bytes})) return Invalid("tensor {} is not finite", tensor.name);
    return values;
  }

 private:
  std::ifstream file_;
  Json header_ = Json::object();
  uint64_t start_ = 0;
  uint64_t data_bytes_ = 0;
};

StatusOr<SavedModel> ReadModel(const std::string& path) {
  TensorReader reader;
  WEIR_TRY(reader.Open(path));
  if (reader.Metadata("format") != "weir") return Invalid("it holds no built-in Weir model");
  if (const std::string version = reader.Metadata("format_version"); version != kFormatVersion) {
    return Invalid("its format version is '{}', and this Weir reads {}", version, kFormatVersion);
  }
  SavedModel model;
  const std::string section =
      fmt::format("{{layers: {}, loss: {}}}", reader.Metadata("layers"), reader.Metadata("loss"));
  WEIR_ASSIGN(model.spec, ParseModel(section, "its metadata"));
  model.inputs = Json::parse(reader.Metadata("inputs")).get<int64_t>();
  if (model.inputs < 1 || model.inputs > kMaxWidth)
    return Invalid("it has {} inputs", model.inputs);
  for (const auto& [name, values] :
       {std::pair(kShift, &model.scaling.shift), std::pair(kScale, &model.scaling.scale)}) {
    WEIR_ASSIGN(const std::vector<int64_t> shape, reader.Shape(name));
    const bool shared = shape == std::vector<int64_t>{1};
    WEIR_ASSIGN(*values, reader.Read({name, {shared ? 1 : model.inputs}}));
  }
  for (const TensorInfo& tensor : DescribeModel(model.spec, model.inputs, {}).tensors) {
    WEIR_ASSIGN(model.tensors.emplace_back(), reader.Read(tensor));
  }
  return model;
}

}  // namespace

Manifest DescribeModel(const ModelSpec& model, int64_t inputs, const InputScaling& scaling) {
  Manifest manifest;
  int64_t width = inputs;
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    if (layer.kind != LayerKind::kDense) continue;
    // PyTorch's distribution for Linear. A square root is exactly rounded on every machine.
    const auto bound = static_cast<float>(1 / std::sqrt(static_cast<double>(width)));
    manifest.tensors.push_back({.name = fmt::format("layers.{}.weight", i),
                                .shape = {layer.units, width},
                                .init_bound = bound});
    manifest.tensors.push_back(
        {.name = fmt::format("layers.{}.bias", i), .shape = {layer.units}, .init_bound = bound});
    width = layer.units;
  }
  manifest.constants = {{kShift, scaling.shift}, {kScale, scaling.scale}};
  manifest.metadata = {{"format", "weir"},
                       {"format_version", kFormatVersion},
                       {"layers", ToJson(model.layers)},
                       {"loss", std::string(NameOf(model.loss))},
                       {"columns", "[]"},  // empty lists: inputs and classes are numbered from 0
                       {"classes", "[]"},
                       {"inputs", std::to_string(inputs)}};
  return manifest;
}

Status WriteModelFile(const std::string& path, const Manifest& manifest, int shards,
                      const BlockReader& read_block) {
  WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(path));
  WEIR_TRY(file.Append(Header(manifest)));
  for (const auto& [name, values] : manifest.constants) {
    WEIR_TRY(
        file.Append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
  }
  const std::vector<Block> blocks = CutIntoBlocks(manifest, shards);
  for (const size_t index : FileOrder(manifest)) {
    const TensorInfo& tensor = manifest.tensors[index];
    std::string whole;  // read once: a running job moves on, and tied names must stay equal
    for (size_t id = FirstBlockOf(blocks, index); id < blocks.size() && blocks[id].tensor == index;
         ++id) {
      const Block& block = blocks[id];
      WEIR_ASSIGN(std::string bytes, read_block(id, block));
      if (bytes.size() != block.size * sizeof(float))
        return Failed("shard {} sent a block of the wrong size for {}", block.shard, tensor.name);
      if (!AllFinite(bytes)) return Failed("training diverged: {} is not finite", tensor.name);
      bytes = ToElements(std::move(bytes), tensor.type, tensor.exact);
      WEIR_TRY(file.Append(bytes));
      if (!tensor.aliases.empty()) whole += bytes;
    }
    for (size_t copy = 0; copy < tensor.aliases.size(); ++copy) WEIR_TRY(file.Append(whole));
  }
  return file.Commit();
}

StatusOr<SavedModel> ReadModelFile(const std::string& path) {
  try {
    StatusOr<SavedModel> model = ReadModel(path);
    WEIR_TRY(Within(path, model.status()));
    return model;
  } catch (const Json::exception&) {
    return Invalid("{}: not a safetensors file, or its header is damaged", path);
  }
}

}  // namespace weir
