// The manifest is everything that a server knows about a model and its data. The first worker
// registers it, and the manifests of later workers must be equal to it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weir {

inline constexpr int64_t kMaxSamples = int64_t{1} << 40;

struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;
  std::string type = "F32";  // the element type, by its safetensors name
  bool thresholded = true;   // if false, its changes are always sent as dense float32
  float init_bound = 0;      // the first weights are uniform between -init_bound and init_bound

  // An exact tensor is stored bit for bit in limbs (element.h), and only the worker in slot 0
  // changes it. Other tensors are stored as float32 values.
  bool exact = false;
  std::vector<std::string> aliases;  // the other names of a tied tensor in the model file

  int64_t elements() const;
  int64_t size() const;  // the number of float32 values that store the elements
  bool operator==(const TensorInfo&) const = default;
};

// The metadata key whose value is a checksum of the weights that the job began with.
inline constexpr const char* kInitFromKey = "init_from";

// The metadata keys that begin with this name a script's frozen tensors, which the job does not
// hold. Their values have the shape, the type and a checksum.
inline constexpr std::string_view kFrozenPrefix = "frozen:";

struct Manifest {
  std::vector<TensorInfo> tensors;
  std::map<std::string, std::vector<float>> constants;  // stored in the model file, never trained
  std::map<std::string, std::string> metadata;          // also stored in the model file
  int64_t samples = 0;
  int64_t test_samples = 0;
  int64_t validation_samples = 0;
  uint64_t data_digest = 0;

  int64_t parameters() const;
  bool evaluates() const { return test_samples > 0 || validation_samples > 0; }
  // Returns true for a script's manifest. Such a manifest counts no samples, and the script gives
  // the shards their first weights.
  bool scripted() const { return metadata.contains("format") && metadata.at("format") == "pt"; }
  bool operator==(const Manifest&) const = default;
};

// Checks a manifest's names, types and sizes. Call it on a manifest from a peer or a file before
// allocating anything from its sizes.
Status Validate(const Manifest& manifest);

// Describes the first difference between a worker's manifest and the `registered` one, or returns
// nothing if they are equal. `source` says where the registered manifest came from.
std::optional<std::string> FirstDifference(const Manifest& worker, const Manifest& registered,
                                           const char* source = "the first worker");

}  // namespace weir
