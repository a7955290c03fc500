// Writing a job's file again, for another place.
#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

// An override whose value is text.
std::string TextKey(const std::string& key, const std::string& text);

// Overrides for the paths of the job's inputs. Relative ones will lead from `folder`.
std::vector<std::string> InputPathKeys(const Job& job, const std::filesystem::path& folder);

// The job's YAML with its --set values and then `keys`, and without its comments.
StatusOr<std::string> RewriteJob(const std::string& path, const std::vector<std::string>& overrides,
                                 const Job& job, const std::vector<std::string>& keys);

}  // namespace weir
