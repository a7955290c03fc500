// The readers of a job file's larger sections. Failures are recorded in the document.
#pragma once

#include <filesystem>

#include "common/job/job.h"
#include "common/job/yaml_value.h"

namespace weir {

inline constexpr int64_t kMaxSteps = 1'000'000'000;  // keeps every sample position within 63 bits
inline constexpr Range kPositive{1e-30, 1e30, "a number above 0"};
inline constexpr Range kFraction{0, 1 - 1e-7, "a number from 0 to below 1"};

// Notes the keys of `section` that are written but have no meaning under `condition`.
inline void NoteIgnored(const YamlValue& section, std::initializer_list<const char*> keys,
                        const std::string& condition, Job& job) {
  for (const char* key : keys) {
    if (!section[key].present()) continue;
    job.notes.push_back(fmt::format("{} is ignored with {}", section[key].path(), condition));
  }
}

// Empty if the value is absent.
std::string ReadPath(const YamlValue& value, const std::filesystem::path& job_folder);

// The layers and the loss.
ModelSpec ReadModel(const YamlValue& section);
// Needs job.model and job.init_from.
void ReadData(const YamlValue& section, const std::filesystem::path& job_folder, Job& job);
// A batch that is written for one worker, under training.scaling.
int64_t GrownBatch(int64_t batch, Growth growth, int64_t workers);
// Needs all the other sections.
void ReadTraining(const YamlValue& section, Job& job);

}  // namespace weir
