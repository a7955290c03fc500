// Writes a modified copy of a job file, for use in another folder or on another machine.
#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/job/job.h"

namespace weir {

// Returns the override "key=text", with the text quoted so that YAML reads it as a string.
std::string TextKey(const std::string& key, const std::string& text);

// Returns overrides for the paths of the job's data, cache, initial model and credentials. Relative
// paths are rewritten so that they name the same files from a job file in `folder`.
std::vector<std::string> InputPathKeys(const Job& job, const std::filesystem::path& folder);

// Returns the YAML of the job file at `path` after applying `overrides` and then `keys`. `job` is
// the job that was loaded from it, whose name the copy keeps. Comments are lost. It fails if the
// result is not a valid job.
StatusOr<std::string> RewriteJob(const std::string& path, const std::vector<std::string>& overrides,
                                 const Job& job, const std::vector<std::string>& keys);

}  // namespace weir
