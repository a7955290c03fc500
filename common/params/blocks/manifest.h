// All that a server knows about a model and its data. The first worker registers it.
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
  std::string type = "F32";  // as safetensors spells it
  bool thresholded = true;   // false: its changes always travel as float32
  float init_bound = 0;      // first weights are uniform within plus or minus this

  // Its bits are held in limbs (element.h), which only slot 0 changes. Otherwise its values are
  // held as float32.
  bool exact = false;
  std::vector<std::string> aliases;  // its other names in the model file

  int64_t elements() const;
  int64_t size() const;  // of the float32 that hold them
  bool operator==(const TensorInfo&) const = default;
};

// In the metadata, a checksum of the weights that the job began with.
inline constexpr const char* kInitFromKey = "init_from";

struct Manifest {
  std::vector<TensorInfo> tensors;
  std::map<std::string, std::vector<float>> constants;  // stored in the model file, never trained
  std::map<std::string, std::string> metadata;          // likewise
  int64_t samples = 0;
  int64_t test_samples = 0;
  int64_t validation_samples = 0;
  uint64_t data_digest = 0;

  int64_t parameters() const;
  bool evaluates() const { return test_samples > 0 || validation_samples > 0; }
  // It is a script's, which has no samples here and gives the shards their first weights.
  bool scripted() const { return metadata.contains("format") && metadata.at("format") == "pt"; }
  bool operator==(const Manifest&) const = default;
};

// Checks a manifest from a peer before anything is sized by it.
Status Validate(const Manifest& manifest);

// Says how a worker's manifest differs from the one that came from `source`, or returns nothing.
std::optional<std::string> FirstDifference(const Manifest& worker, const Manifest& registered,
                                           const char* source = "the first worker");

}  // namespace weir
