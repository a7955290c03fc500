#include "common/params/model_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/base/cause.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/job/extent.h"
#include "common/job/load.h"
#include "common/params/blocks/element.h"

namespace weir {
namespace {

using Json = nlohmann::json;

// A model with text columns has the second version, which a reader of the first would misread.
constexpr const char* kFormatVersion = "1";
constexpr const char* kTextFormatVersion = "2";
constexpr const char* kShift = "input.shift";
constexpr const char* kScale = "input.scale";
constexpr const char* kMeans = "input.mean";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // as in the safetensors library

// Returns the order of the tensors in the file. Wider elements come first, so that every tensor is
// aligned.
std::vector<size_t> FileOrder(const Manifest& manifest) {
  std::vector<size_t> order(manifest.tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return ElementBytes(manifest.tensors[i].type); });
  return order;
}

std::string Compact(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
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
    header_.value("__metadata__", Json::object()).get_to(metadata_);
    return OkStatus();
  }

  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  std::string Metadata(const char* key, const char* fallback = "") const {
    return metadata_.contains(key) ? metadata_.at(key) : fallback;
  }

  bool Has(const std::string& name) const { return header_.contains(name); }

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
  std::map<std::string, std::string> metadata_;
  uint64_t start_ = 0;
  uint64_t data_bytes_ = 0;
};

template <typename T>
StatusOr<T> WithReader(const std::string& path,
                       const std::function<StatusOr<T>(TensorReader&)>& read) {
  try {
    TensorReader reader;
    WEIR_TRY(Within(path, reader.Open(path)));
    StatusOr<T> result = read(reader);
    WEIR_TRY(Within(path, result.status()));
    return result;
  } catch (const Json::exception&) {
    return Invalid("{}: not a safetensors file, or its header is damaged", path);
  }
}

StatusOr<Schema> ReadSchema(TensorReader& reader, const ModelSpec& model) {
  Schema schema{.inputs = Json::parse(reader.Metadata("inputs")).get<int64_t>(),
                .reconstructs = reader.Metadata("labels") == "inputs",
                .missing = FromName<Missing>(reader.Metadata("missing")).value_or(Missing::kError)};
  if (schema.inputs < 1 || schema.inputs > kMaxWidth)
    return Invalid("it has {} inputs", schema.inputs);
  WEIR_TRY(CheckExtents(model, schema.inputs));
  Json::parse(reader.Metadata("categories", "[]")).get_to(schema.categories);
  int64_t encoded = 0;
  for (const auto& values : schema.categories) encoded += std::max<int64_t>(std::ssize(values), 1);
  if (encoded != 0 && encoded != schema.inputs)
    return Invalid("its categories make {} inputs, not {}", encoded, schema.inputs);
  const bool classifies = model.loss == Loss::kCrossEntropy;
  for (const auto& [key, names, count] :
       {std::tuple("columns", &schema.columns, schema.column_count()),
        std::tuple("classes", &schema.classes, model.outputs()),
        std::tuple("label_columns", &schema.label_columns, classifies ? 1 : model.outputs())}) {
    Json::parse(reader.Metadata(key, "[]")).get_to(*names);
    if (!names->empty() && std::ssize(*names) != count)
      return Invalid("its metadata has {} {}, not {}", names->size(), key, count);
  }
  if (schema.reconstructs && (classifies || model.outputs() != schema.inputs))
    return Invalid("its metadata calls it an autoencoder, which its layers are not");
  for (const auto& [name, values] :
       {std::pair(kShift, &schema.scaling.shift), std::pair(kScale, &schema.scaling.scale)}) {
    // The scale must have the same shape as the shift.
    WEIR_ASSIGN(const std::vector<int64_t> shape, reader.Shape(kShift));
    const bool shared = shape == std::vector<int64_t>{1};
    WEIR_ASSIGN(*values, reader.Read({name, {shared ? 1 : schema.inputs}}));
  }
  if (reader.Has(kMeans)) {
    WEIR_ASSIGN(schema.means, reader.Read({kMeans, {schema.inputs}}));
  }
  return schema;
}

StatusOr<SavedModel> ReadModel(TensorReader& reader) {
  if (reader.Metadata("format") != "weir") return Invalid("it holds no built-in Weir model");
  if (const std::string version = reader.Metadata("format_version");
      version != kFormatVersion && version != kTextFormatVersion) {
    return Invalid("its format version is '{}', and this Weir reads {} and {}", version,
                   kFormatVersion, kTextFormatVersion);
  }
  SavedModel model;
  const std::string section =
      fmt::format("{{layers: {}, loss: {}}}", reader.Metadata("layers"), reader.Metadata("loss"));
  WEIR_ASSIGN(model.spec, ParseModel(section, "its metadata"));
  WEIR_ASSIGN(model.schema, ReadSchema(reader, model.spec));
  for (const TensorInfo& tensor : DescribeModel(model.spec, {model.schema.inputs}).tensors) {
    WEIR_ASSIGN(model.tensors.emplace_back(), reader.Read(tensor));
  }
  return model;
}

}  // namespace

std::string SafetensorsHeader(const Manifest& manifest) {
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

  std::string text = Compact(header);
  text.append(-text.size() % 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

Manifest DescribeModel(const ModelSpec& model, const Schema& schema) {
  Manifest manifest;
  const std::vector<Extent> extents = Extents(model, schema.inputs);
  for (size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    if (!layer.has_weights()) continue;
    TensorInfo weight{fmt::format("layers.{}.weight", i), WeightShape(layer, extents[i])};
    // This is PyTorch's default initialization. The bound is the same on every machine, because a
    // square root is always correctly rounded.
    const int64_t fan_in = weight.elements() / layer.units;
    weight.init_bound = static_cast<float>(1 / std::sqrt(static_cast<double>(fan_in)));
    manifest.tensors.push_back(weight);
    manifest.tensors.push_back({.name = fmt::format("layers.{}.bias", i),
                                .shape = {layer.units},
                                .init_bound = weight.init_bound});
  }
  manifest.constants = {{kShift, schema.scaling.shift}, {kScale, schema.scaling.scale}};
  manifest.metadata = {
      {"format", "weir"},
      {"format_version", schema.categories.empty() ? kFormatVersion : kTextFormatVersion},
      {"layers", ToJson(model.layers)},
      {"loss", std::string(NameOf(model.loss))},
      {"columns", Compact(schema.columns)},
      {"classes", Compact(schema.classes)},
      {"inputs", std::to_string(schema.inputs)}};
  // These entries are added only when needed, because a job resumes only if its manifest equals the
  // checkpoint's.
  if (!schema.means.empty()) manifest.constants[kMeans] = schema.means;
  if (!schema.label_columns.empty())
    manifest.metadata["label_columns"] = Compact(schema.label_columns);
  if (!schema.categories.empty()) manifest.metadata["categories"] = Compact(schema.categories);
  if (schema.reconstructs) manifest.metadata["labels"] = "inputs";
  if (schema.missing != Missing::kError) manifest.metadata["missing"] = NameOf(schema.missing);
  return manifest;
}

Status WriteModelFile(const std::string& path, const Manifest& manifest, int shards,
                      const BlockReader& read_block) {
  WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(path));
  WEIR_TRY(file.Append(SafetensorsHeader(manifest)));
  for (const auto& [name, values] : manifest.constants) {
    WEIR_TRY(
        file.Append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
  }
  const std::vector<Block> blocks = CutIntoBlocks(manifest, shards);
  for (const size_t index : FileOrder(manifest)) {
    const TensorInfo& tensor = manifest.tensors[index];
    // A tied tensor is read once and kept for its aliases. A running job keeps changing the
    // weights, so a second read could give the aliases different values.
    std::string whole;
    for (size_t id = FirstBlockOf(blocks, index); id < blocks.size() && blocks[id].tensor == index;
         ++id) {
      const Block& block = blocks[id];
      WEIR_ASSIGN(std::string bytes, read_block(id, block));
      if (bytes.size() != block.size * sizeof(float))
        return Failed("shard {} sent a block of the wrong size for {}", block.shard, tensor.name);
      if (!AllFinite(bytes))
        return WithCause(Cause::kDiverged,
                         Failed("training diverged: {} is not finite", tensor.name));
      bytes = ToElements(std::move(bytes), tensor.type, tensor.exact);
      WEIR_TRY(file.Append(bytes));
      if (!tensor.aliases.empty()) whole += bytes;
    }
    for (size_t copy = 0; copy < tensor.aliases.size(); ++copy) WEIR_TRY(file.Append(whole));
  }
  return file.Commit();
}

StatusOr<SavedModel> ReadModelFile(const std::string& path) {
  return WithReader<SavedModel>(path, ReadModel);
}

Status CopyModelFile(const std::string& from, const std::string& to, const Manifest& manifest) {
  std::ifstream source(from, std::ios::binary);
  uint64_t length = 0;
  source.read(reinterpret_cast<char*>(&length), sizeof(length));
  source.ignore(static_cast<std::streamsize>(std::min(length, kMaxHeaderBytes)));
  size_t values = manifest.parameters();
  for (const auto& [name, constant] : manifest.constants) values += constant.size();
  WEIR_ASSIGN(AtomicFile file, AtomicFile::Create(to));
  WEIR_TRY(file.Append(SafetensorsHeader(manifest)));
  std::string piece;
  for (size_t left = values * sizeof(float); left > 0; left -= piece.size()) {
    piece.resize(std::min<size_t>(left, 1 << 20));
    if (!source.read(piece.data(), std::ssize(piece)))
      return absl::NotFoundError(from + " is missing or cut short");
    WEIR_TRY(file.Append(piece));
  }
  return file.Commit();
}

StatusOr<std::map<std::string, std::string>> ReadModelMetadata(const std::string& path) {
  return WithReader<std::map<std::string, std::string>>(
      path, [](TensorReader& reader) { return reader.metadata(); });
}

}  // namespace weir
