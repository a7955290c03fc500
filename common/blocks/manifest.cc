#include "common/blocks/manifest.h"

#include <cmath>
#include <set>

#include "common/base/text.h"

namespace weir {
namespace {

constexpr int64_t kMaxParameters = int64_t{1} << 37;  // half a million blocks
constexpr int64_t kMaxSamples = int64_t{1} << 40;

std::string Describe(const TensorInfo& tensor) {
  std::vector<std::string> sides;
  sides.reserve(tensor.shape.size());
  for (const int64_t side : tensor.shape) sides.push_back(std::to_string(side));
  return fmt::format("{} ({})", tensor.name, Join(sides, " x "));
}

}  // namespace

int64_t TensorInfo::size() const {
  int64_t size = 1;
  for (const int64_t side : shape) size *= side;
  return size;
}

int64_t Manifest::parameters() const {
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.size();
  return total;
}

Status Validate(const Manifest& manifest) {
  if (manifest.tensors.empty()) return Invalid("the model has no weights");
  if (manifest.samples < 1 || manifest.samples > kMaxSamples) {
    return Invalid("cannot train on {} samples", manifest.samples);
  }
  std::set<std::string> names;
  for (const auto& [name, values] : manifest.constants) names.insert(name);
  int64_t room = kMaxParameters;
  for (const TensorInfo& tensor : manifest.tensors) {
    int64_t size = 1;
    for (const int64_t side : tensor.shape) {
      if (side < 1) return Invalid("tensor {} is empty", Describe(tensor));
      if (side > room / size) {
        return Invalid("tensor {} takes the model past {} weights", Describe(tensor),
                       HumanCount(kMaxParameters));
      }
      size *= side;
    }
    room -= size;
    if (tensor.type != "F32") return Invalid("tensor {} is {}, not F32", tensor.name, tensor.type);
    if (!std::isfinite(tensor.init_bound)) return Invalid("{} has no finite start", tensor.name);
    if (!names.insert(tensor.name).second) return Invalid("two tensors are named {}", tensor.name);
  }
  return OkStatus();
}

std::optional<std::string> FirstDifference(const Manifest& worker, const Manifest& registered,
                                           const char* source) {
  for (size_t i = 0; i < std::min(worker.tensors.size(), registered.tensors.size()); ++i) {
    if (worker.tensors[i] == registered.tensors[i]) continue;
    return fmt::format("it has tensor {}, but {} has {}", Describe(worker.tensors[i]), source,
                       Describe(registered.tensors[i]));
  }
  if (worker.samples != registered.samples || worker.test_samples != registered.test_samples) {
    return fmt::format("it has {} training and {} test samples, but {} has {} and {}",
                       worker.samples, worker.test_samples, source, registered.samples,
                       registered.test_samples);
  }
  if (worker.data_digest != registered.data_digest) {
    return fmt::format("the content of its data differs from {}'s", source);
  }
  if (worker != registered)
    return fmt::format("its model or normalisation differs from {}'s", source);
  return std::nullopt;
}

}  // namespace weir
