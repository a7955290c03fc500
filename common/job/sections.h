// Functions that read the larger sections of a job file. They record a failure in the YAML
// document, where YamlValue::status finds it.
#pragma once

#include <filesystem>

#include "common/job/job.h"
#include "common/job/yaml_value.h"

namespace weir {

inline constexpr int64_t kMaxSteps = 1'000'000'000;  // keeps every sample position within 63 bits
inline constexpr Range kPositive{1e-30, 1e30, "a number above 0"};
inline constexpr Range kFraction{0, 1 - 1e-7, "a number from 0 to below 1"};

// Adds a note to the job for each of `keys` that `section` gives. The note says that the key is
// ignored with `condition`.
inline void NoteIgnored(const YamlValue& section, std::initializer_list<const char*> keys,
                        const std::string& condition, Job& job) {
  for (const char* key : keys) {
    if (!section[key].present()) continue;
    job.notes.push_back(fmt::format("{} is ignored with {}", section[key].path(), condition));
  }
}

// Reads a path, or returns an empty string if the value is absent. A relative path is relative to
// `job_folder`, or to the working directory if it came from --set.
std::string ReadPath(const YamlValue& value, const std::filesystem::path& job_folder);

// Reads the layers and the loss.
ModelSpec ReadModel(const YamlValue& section);
// Fills job.data. job.model and job.init_from must have been read already.
void ReadData(const YamlValue& section, const std::filesystem::path& job_folder, Job& job);
// Returns the batch size for this many workers under training.scaling. `batch` is the size that the
// job file gives for one worker.
int64_t GrownBatch(int64_t batch, Growth growth, int64_t workers);
// Fills job.training. The model, data, cluster and compression must have been read already.
void ReadTraining(const YamlValue& section, Job& job);

}  // namespace weir
