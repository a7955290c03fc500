#include "common/params/blocks/manifest.h"

#include <cmath>
#include <set>

#include "common/base/text.h"
#include "common/params/blocks/element.h"
#include "common/params/tables/table_spec.h"

namespace weir {
namespace {

constexpr int64_t kMaxParameters = int64_t{1} << 37;  // about half a million full blocks

std::string Describe(const TensorInfo& tensor) {
  std::vector<std::string> sides;
  sides.reserve(tensor.shape.size());
  for (const int64_t side : tensor.shape) sides.push_back(std::to_string(side));
  std::string text = sides.empty() ? "a scalar" : Join(sides, " x ");
  if (tensor.type != "F32") text += ", " + tensor.type;
  if (!tensor.aliases.empty()) text += ", tied to " + Join(tensor.aliases);
  return fmt::format("{} ({})", tensor.name, text);
}

// Describes the first frozen tensor that only one of the two has, or that differs.
std::optional<std::string> FirstFrozenDifference(const Manifest& worker, const Manifest& registered,
                                                 const char* source) {
  const auto frozen_name = [](const std::string& key) {
    return key.starts_with(kFrozenPrefix) ? key.substr(kFrozenPrefix.size()) : "";
  };
  for (const auto& [key, value] : worker.metadata) {
    const std::string name = frozen_name(key);
    if (name.empty()) continue;
    const auto other = registered.metadata.find(key);
    if (other == registered.metadata.end())
      return fmt::format("it leaves out {} as frozen, and {} does not", name, source);
    if (other->second != value) {
      return fmt::format("it has another base model: its frozen tensor {} is {}, but {} has {}",
                         name, value, source, other->second);
    }
  }
  for (const auto& [key, value] : registered.metadata) {
    if (!frozen_name(key).empty() && !worker.metadata.contains(key))
      return fmt::format("{} leaves out {} as frozen, and it does not", source, frozen_name(key));
  }
  return std::nullopt;
}

std::string DescribeSharing(const TensorInfo& tensor) {
  return tensor.exact ? "copies" : tensor.thresholded ? "compresses" : "does not compress";
}

}  // namespace

int64_t TensorInfo::elements() const {
  int64_t count = 1;
  for (const int64_t side : shape) count *= side;
  return count;
}

int64_t TensorInfo::size() const {
  return elements() * static_cast<int64_t>(FloatsPerElement(type, exact));
}

int64_t Manifest::parameters() const {
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.size();
  return total;
}

Status Validate(const Manifest& manifest) {
  const int64_t least = manifest.scripted() ? 0 : 1;
  if (manifest.samples < least || manifest.samples > kMaxSamples) {
    return Invalid("cannot train on {} samples", manifest.samples);
  }
  std::set<std::string> names;
  for (const auto& [name, values] : manifest.constants) names.insert(name);
  int64_t room = kMaxParameters;
  for (const TensorInfo& tensor : manifest.tensors) {
    if (ElementBytes(tensor.type) == 0 ||
        (tensor.exact ? tensor.thresholded : !FitsFloats(tensor.type)))
      return Invalid("tensor {} cannot be of type {}", tensor.name, tensor.type);
    auto size = static_cast<int64_t>(FloatsPerElement(tensor.type, tensor.exact));
    for (const int64_t side : tensor.shape) {
      if (side < least) return Invalid("tensor {} is empty", Describe(tensor));
      if (side > room / size) {
        return Invalid("tensor {} takes the model past {} weights", Describe(tensor),
                       HumanCount(kMaxParameters));
      }
      size *= std::max<int64_t>(side, 1);
    }
    room -= tensor.size();
    if (!std::isfinite(tensor.init_bound)) return Invalid("{} has no finite start", tensor.name);
    std::vector<std::string> own_names = tensor.aliases;
    own_names.push_back(tensor.name);
    for (const std::string& name : own_names) {
      if (name == "__metadata__") return Invalid("no tensor may be named {}", name);
      if (!names.insert(name).second) return Invalid("two tensors are named {}", name);
    }
  }
  WEIR_ASSIGN(const std::vector<TableSpec> tables, ReadTables(manifest.metadata));
  if (!tables.empty() && (!manifest.scripted() || room == kMaxParameters))
    return Invalid("a model with tables needs at least one parameter besides, such as a bias");
  return room == kMaxParameters ? Invalid("the model has no weights") : OkStatus();
}

std::optional<std::string> FirstDifference(const Manifest& worker, const Manifest& registered,
                                           const char* source) {
  if (auto difference = FirstFrozenDifference(worker, registered, source)) return difference;
  if (auto difference = FirstTableDifference(worker.metadata, registered.metadata, source))
    return difference;
  for (size_t i = 0; i < std::min(worker.tensors.size(), registered.tensors.size()); ++i) {
    if (worker.tensors[i] == registered.tensors[i]) continue;
    if (Describe(worker.tensors[i]) == Describe(registered.tensors[i])) {
      return fmt::format(
          "it {} tensor {}, but {} {} it; use the same `buffers` and the same compression keys",
          DescribeSharing(worker.tensors[i]), worker.tensors[i].name, source,
          DescribeSharing(registered.tensors[i]));
    }
    return fmt::format("it has tensor {}, but {} has {}", Describe(worker.tensors[i]), source,
                       Describe(registered.tensors[i]));
  }
  const size_t shared = std::min(worker.tensors.size(), registered.tensors.size());
  if (worker.tensors.size() > shared)
    return fmt::format("it has tensor {}, which {} lacks", Describe(worker.tensors[shared]),
                       source);
  if (registered.tensors.size() > shared)
    return fmt::format("it lacks tensor {}, which {} has", Describe(registered.tensors[shared]),
                       source);
  if (worker.samples != registered.samples || worker.test_samples != registered.test_samples) {
    return fmt::format("it has {} training and {} test samples, but {} has {} and {}",
                       worker.samples, worker.test_samples, source, registered.samples,
                       registered.test_samples);
  }
  if (worker.validation_samples != registered.validation_samples) {
    return fmt::format("it has {} validation samples, but {} has {}", worker.validation_samples,
                       source, registered.validation_samples);
  }
  if (worker.data_digest != registered.data_digest) {
    return fmt::format("the content of its data differs from {}'s", source);
  }
  if (worker != registered)
    return fmt::format("its model, first weights, column names or normalisation differ from {}'s",
                       source);
  return std::nullopt;
}

}  // namespace weir
